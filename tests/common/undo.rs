//! Reverts what a test has changed, even after a panic.

/// Runs its action when it is dropped. The default has none.
#[derive(Default)]
#[must_use]
pub struct Undo<'a>(Option<Box<dyn FnOnce() + 'a>>);

impl Drop for Undo<'_> {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|action| action());
    }
}

pub fn undo<'a>(action: impl FnOnce() + 'a) -> Undo<'a> {
    Undo(Some(Box::new(action)))
}
