//! Says in one line why the kernel would not load or attach the programs.

use std::fmt;
use std::sync::Mutex;

use libbpf_rs::{ErrorKind, PrintLevel};

/// libbpf's warnings since the last load error. They include the verifier's log.
static WARNINGS: Mutex<String> = Mutex::new(String::new());

#[derive(Debug, PartialEq, Eq)]
pub enum LoadError {
    /// No choice of features will help.
    NotPermitted,
    /// The kernel lacks a field, type or tracepoint that a program uses.
    Lacks {
        program: String,
        what: String,
    },
    Rejects {
        program: String,
        reason: String,
    },
    Other(String),
}

pub fn keep_warnings() {
    libbpf_rs::set_print(Some((PrintLevel::Warn, |_, warning| {
        if let Ok(mut warnings) = WARNINGS.lock() {
            warnings.push_str(&warning);
        }
    })));
}

fn between<'a>(text: &'a str, before: &str, after: &str) -> Option<&'a str> {
    Some(text.split_once(before)?.1.split_once(after)?.0)
}

/// `bio.bi_size`, out of `<byte_off> [12] struct bio___old.bi_size (0:1 @ offset 8)`.
fn field_in(relocation: &str) -> Option<String> {
    let path = relocation.split_once("] ")?.1.split(' ').nth(1)?;
    let (kind, member) = path.split_once(['.', ':'])?;
    Some(format!("{}.{}", kind.split("___").next()?, member.trim_start_matches(':')))
}

impl LoadError {
    fn from_log(log: &str) -> Option<Self> {
        let program = between(log, "prog '", "'")?.to_owned();
        let field = between(log, "failed to resolve CO-RE relocation", "\n").and_then(field_in);
        let tracepoint = between(log, "failed to find kernel BTF type ID of '", "'");
        if let Some(what) = field.or(tracepoint.map(|name| format!("tracepoint {name}"))) {
            return Some(Self::Lacks { program, what });
        }
        // The verifier gives its reason just before its statistics.
        let mut lines = log.lines().rev();
        lines.find(|line| line.starts_with("processed "))?;
        let reason = lines.next().filter(|line| !line.starts_with("libbpf: "))?.to_owned();
        Some(Self::Rejects { program, reason })
    }

    pub fn program(&self) -> Option<&str> {
        match self {
            Self::Lacks { program, .. } | Self::Rejects { program, .. } => Some(program),
            Self::NotPermitted | Self::Other(_) => None,
        }
    }
}

impl From<libbpf_rs::Error> for LoadError {
    fn from(error: libbpf_rs::Error) -> Self {
        let log = WARNINGS.lock().map(|mut log| std::mem::take(&mut *log)).unwrap_or_default();
        Self::from_log(&log).unwrap_or_else(|| match (error.kind(), log.lines().next()) {
            (ErrorKind::PermissionDenied, _) => Self::NotPermitted,
            (_, Some(warning)) => Self::Other(format!("{error}: {warning}")),
            (_, None) => Self::Other(error.to_string()),
        })
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotPermitted => f.write_str(
                "not permitted to load BPF programs; iowatch needs root or CAP_BPF and CAP_PERFMON \
                 in the host's user namespace, and no lockdown or seccomp rule against bpf(2)",
            ),
            Self::Lacks { what, .. } => write!(f, "the kernel has no {what}"),
            Self::Rejects { reason, .. } => write!(f, "the verifier refuses it: {reason}"),
            Self::Other(reason) => write!(f, "cannot load the BPF programs: {reason}"),
        }
    }
}

impl std::error::Error for LoadError {}
