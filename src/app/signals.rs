//! SIGINT, SIGTERM and SIGHUP end runs. A third one ends the process, however it is stuck.

use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Once, OnceLock};

use anyhow::Result;

static SIGNALS: AtomicU32 = AtomicU32::new(0);
static INTERRUPT_PIPE: OnceLock<PipeReader> = OnceLock::new();

pub fn catch_signals() {
    static CAUGHT: Once = Once::new();
    CAUGHT.call_once(|| {
        survive_file_limit();
        if let Err(error) = set_handler() {
            super::say(format_args!("signals will end the run without a summary: {error}"));
        }
    });
}

/// Makes a write past `ulimit -f` fail like any other, where SIGXFSZ would end the process. A
/// command would inherit the signal's being ignored, but not a handler.
fn survive_file_limit() {
    extern "C" fn nothing(_: libc::c_int) {}
    // SAFETY: a handler that does nothing is safe at any point.
    unsafe { libc::signal(libc::SIGXFSZ, nothing as *const () as libc::sighandler_t) };
}

fn set_handler() -> Result<()> {
    let (interrupt_fd, writer) = io::pipe()?;
    let mut writer = Some(writer);
    ctrlc::set_handler(move || {
        if SIGNALS.fetch_add(1, Ordering::Relaxed) >= 2 {
            std::process::exit(130);
        }
        drop(writer.take());
    })?;
    INTERRUPT_PIPE.get_or_init(|| interrupt_fd);
    Ok(())
}

pub fn interrupted() -> bool {
    SIGNALS.load(Ordering::Relaxed) > 0
}

/// Readable for good once [`interrupted`].
pub fn interrupt_fd() -> Option<BorrowedFd<'static>> {
    INTERRUPT_PIPE.get().map(AsFd::as_fd)
}
