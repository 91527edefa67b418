//! Runs a verdict's commands, and checks their effect by the victim's own clock.

use std::fmt::Debug;

use serde_json::Value;

use super::Field;

/// The lines of a finding's `commands` or `undo`.
pub fn lines(list: &Value) -> Vec<String> {
    list.list().iter().map(|line| line.text().to_owned()).collect()
}

/// How a remedy is tried while the trouble goes on.
pub struct Cure<'a, Settings> {
    /// Does the victim's work again, and returns the nanoseconds that it took.
    pub work: &'a dyn Fn() -> f64,
    /// What that took without the trouble, and with it.
    pub times: [f64; 2],
    pub shell: &'a dyn Fn(&[String]),
    pub settings: &'a dyn Fn() -> Settings,
}

impl<Settings: Debug + PartialEq> Cure<'_, Settings> {
    /// The commands must win back half of the time lost, and their undoing must leave no trace.
    /// `meanwhile` runs while they are in force.
    #[track_caller]
    pub fn prove_and(&self, finding: &Value, meanwhile: impl FnOnce()) {
        let ([healthy, sick], before) = (self.times, (self.settings)());
        let commands = lines(&finding["commands"]);
        println!("{}\n  {}\n  {commands:#?}", finding["text"], finding["remedy"]);
        assert!(!commands.is_empty(), "no commands: {finding:#}");
        assert!(sick > 1.5 * healthy, "the trouble did not bite: {:?}", self.times);
        (self.shell)(&commands);
        assert_ne!((self.settings)(), before, "the commands changed no setting");
        let treated = (self.work)();
        println!("  {:.0?} ms", [healthy, sick, treated].map(|ns| ns / 1e6));
        assert!(treated <= (healthy + sick) / 2.0, "{treated} after {:?}: {finding:#}", self.times);
        meanwhile();
        (self.shell)(&lines(&finding["undo"]));
        assert_eq!((self.settings)(), before, "after {}", finding["undo"]);
    }

    #[track_caller]
    pub fn prove(&self, finding: &Value) {
        self.prove_and(finding, || {});
    }
}
