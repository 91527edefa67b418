//! Findings in words: the verdict, which can be pasted whole, and a line or two for the others.

use super::line::{Line, Page, Tone};
use super::words::counted;
use crate::model::{Finding, FindingKind, Kind, Nanos, Severity};

const INDENT: usize = 11;
const OTHERS: usize = 3;
/// Evidence is cut to this, so that a finding and the prompt fit a small terminal.
const EVIDENCE_LINES: usize = 10;

pub fn label(word: &str) -> String {
    format!("{word:INDENT$}")
}

/// The first word of a verdict. A run that could not tell whether anyone waited is not "normal".
pub fn severity(finding: &Finding) -> String {
    match (finding.severity, finding.kind) {
        (Severity::Normal, FindingKind::Unknown) => "UNKNOWN".into(),
        (severity, _) => severity.name().to_uppercase(),
    }
}

/// The finding's text, marked if it is not certain. A finding without a victim has its doubts in its
/// evidence.
fn sentence(finding: &Finding) -> String {
    let doubt = match finding.kind {
        _ if finding.certain || finding.severity == Severity::Normal => "",
        FindingKind::Unknown => "Undetermined: ",
        _ => "Not certain: ",
    };
    format!("{doubt}{}", finding.text)
}

/// `clock` formats an offset as a time of day.
pub fn write(page: &mut Page, findings: &[Finding], clock: impl Fn(Nanos) -> String) {
    page.gap();
    let Some((first, rest)) = findings.split_first() else {
        return page.line(Tone::Strong.of(label("VERDICT") + "Too little was seen to tell."));
    };
    // "Not I/O-bound" is printed as a part of the verdict, not among the lesser findings.
    let (clear, rest): (Vec<_>, Vec<_>) =
        rest.iter().cloned().partition(|it| it.kind == FindingKind::NotIoBound);
    others(page, &rest);
    page.gap();
    page.line(Tone::Faint.of("VERDICT"));
    block(page, &severity(first), first, clock);
    for it in clear {
        page.prose(Line::spaces(INDENT), Tone::Plain, &format!("{} {}", it.text, it.evidence));
    }
}

pub fn headline(page: &mut Page, word: &str, finding: &Finding) {
    let tone = match finding.severity {
        Severity::Normal if finding.kind == FindingKind::NotIoBound => Tone::Good,
        Severity::Incident => Tone::Bad,
        _ => Tone::Slow,
    };
    page.prose(tone.of(label(word)), Tone::Strong, &sentence(finding));
}

pub fn block(page: &mut Page, word: &str, finding: &Finding, clock: impl Fn(Nanos) -> String) {
    headline(page, word, finding);
    if finding.count > 0 {
        let span = format!("From {} to {}.", clock(finding.from_ns), clock(finding.to_ns));
        page.line(Line::spaces(INDENT) + span);
    }
    evidence(page, finding, true);
}

pub fn evidence(page: &mut Page, finding: &Finding, with_remedy: bool) {
    let start = page.lines.len();
    page.prose(Line::spaces(INDENT), Tone::Plain, &finding.evidence);
    page.lines.truncate(start + EVIDENCE_LINES);
    if with_remedy {
        finding.remedy.iter().for_each(|text| page.prose(Line::spaces(INDENT), Tone::Plain, text));
        finding.commands.iter().for_each(|command| page.command(INDENT, Tone::Strong.of(command)));
        // As comments, so that the whole can be pasted.
        let undo = finding.undo.iter().map(|command| format!("# undo: {command}"));
        undo.for_each(|line| page.command(INDENT, Tone::Faint.of(line)));
    }
}

pub fn others(page: &mut Page, findings: &[Finding]) {
    for finding in findings.iter().take(OTHERS) {
        page.prose(
            Tone::Faint.of(label(&severity(finding).to_lowercase())),
            Tone::Plain,
            &sentence(finding),
        );
    }
    if let Some(more) = findings.len().checked_sub(OTHERS).filter(|&more| more > 0) {
        let more = counted(more as u64, "more finding");
        page.line(Tone::Faint.of(format!("{}{more}; --format json has all", label(""))));
    }
}
