//! SIGINT, SIGTERM or SIGHUP ends the run. The third such signal ends the process, even if it is
//! stuck.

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

/// Makes a write past `ulimit -f` fail with an error, instead of ending the process by SIGXFSZ.
/// This uses a handler because a started command would inherit `SIG_IGN`.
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

/// A descriptor for `poll`, which becomes readable and stays so once [`interrupted`] is true.
pub fn interrupt_fd() -> Option<BorrowedFd<'static>> {
    INTERRUPT_PIPE.get().map(AsFd::as_fd)
}
