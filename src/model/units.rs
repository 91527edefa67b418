//! Quantities and names as people read them. A quantity has three significant digits and a unit.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use shell_quote::Bash;

use super::Nanos;

/// `957 ms`, `1.20 s`, `12.5 min`, `15.2 h`, `30 d`.
pub fn duration(nanos: Nanos) -> String {
    let steps = [("ns", 1e3), ("µs", 1e3), ("ms", 1e3), ("s", 60.0), ("min", 1.0)];
    let (digits, unit) = match nanos as f64 / 3600e9 {
        hours @ 100.0.. => scale(hours / 24.0, &[("d", 1.0)]),
        hours @ 2.0.. => scale(hours, &[("h", 1.0)]),
        _ => scale(nanos as f64, &steps),
    };
    format!("{digits} {unit}")
}

/// `512 B`, `4.00 KiB`, `1.25 GiB`.
pub fn bytes(bytes: f64) -> String {
    let steps = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"].map(|unit| (unit, 1024.0));
    let (digits, unit) = scale(bytes, &steps);
    format!("{digits} {unit}")
}

/// `30`, `12.3k`, `4.50M`.
pub fn count(count: f64) -> String {
    let (digits, unit) = scale(count, &["", "k", "M", "G", "T"].map(|unit| (unit, 1e3)));
    format!("{digits}{unit}")
}

/// `backup/11406`. An id that is not visible in this PID namespace is left out.
pub fn task(name: &str, id: Option<u32>) -> String {
    id.map_or_else(|| name.to_owned(), |id| format!("{name}/{id}"))
}

/// `shop (api/812)`, or `api/812` outside any service.
pub fn in_service(service: Option<&str>, task: String) -> String {
    service.map(|service| format!("{service} ({task})")).unwrap_or(task)
}

/// Characters that can move a terminal's cursor, reorder its line, or not show at all. The page's
/// `printable` has the same class.
static INVISIBLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]")
        .expect("a valid class")
});

/// `text` with its invisible characters spelled out.
pub fn printable(text: &str) -> String {
    INVISIBLE.replace_all(text, |found: &Captures| found[0].escape_default().to_string()).into()
}

/// `text` as one word of a shell command, which [`printable`] leaves as it is.
pub fn shell_word(text: &str) -> String {
    match shlex::try_quote(text) {
        Ok(word) if !INVISIBLE.is_match(text) => word.into(),
        // Only `$'...'` has escapes.
        _ => String::from_utf8_lossy(&Bash::quote_vec(text.as_bytes())).into(),
    }
}

/// Each step is a unit, and how many of it make the next one.
fn scale(mut value: f64, steps: &[(&'static str, f64)]) -> (String, &'static str) {
    let mut step = 0;
    while value >= 999.5 && step + 1 < steps.len() {
        value /= steps[step].1;
        step += 1;
    }
    let decimals = match value {
        _ if step == 0 && value.fract() == 0.0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    (format!("{value:.decimals$}"), steps[step].0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_become_text() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é"), "a\\u{1b}[2J\\n\\u{202e}é");
    }

    #[test]
    fn invisible_characters_become_text_and_accents_stay() {
        for hidden in
            "\u{ad}\u{61c}\u{200b}\u{200e}\u{200f}\u{2060}\u{3164}\u{fe0f}\u{feff}\u{e0041}".chars()
        {
            assert_eq!(printable(&format!("a{hidden}")), format!("a\\u{{{:x}}}", hidden as u32));
        }
        assert_eq!(printable("e\u{301} שלום 数据"), "e\u{301} שלום 数据");
    }

    #[test]
    fn a_shell_reads_a_printed_word_back_as_it_was() {
        for text in
            ["/tmp/my data;touch x", "/it's $(a) `b` \\ *!", "/a\nb\x1b'1\u{200e}é", "/données"]
        {
            let line = format!("printf %s {}", printable(&shell_word(text)));
            let printed = std::process::Command::new("bash").args(["-c", &line]).output().unwrap();
            assert_eq!(String::from_utf8_lossy(&printed.stdout), text, "{line}");
        }
        assert_eq!(shell_word("/srv/data"), "/srv/data");
    }

    #[test]
    fn values_keep_three_digits_across_unit_boundaries() {
        let durations = [0, 999, 1_000, 999_499, 999_500, 30_000_000, 1_000_000_000_000];
        let expected = ["0 ns", "999 ns", "1.00 µs", "999 µs", "1.00 ms", "30.0 ms", "16.7 min"];
        assert_eq!(durations.map(duration), expected);
        assert_eq!(
            [119, 914, 43_200].map(|minutes| duration(minutes * 60_000_000_000)),
            ["119 min", "15.2 h", "30 d"]
        );
        assert_eq!([512.0, 1000.0, 4096.0].map(bytes), ["512 B", "0.98 KiB", "4.00 KiB"]);
        assert_eq!([30.0, 0.5, 12_340.0].map(count), ["30", "0.50", "12.3k"]);
    }
}
