//! The options of `iowatch sweep`, and the parser of its list of counts.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use clap::{ValueEnum, ValueHint};

use crate::analysis::sweep::{Counts, Goal, MOST_COUNTS};
use crate::app::args::positive_duration;
use crate::model::Nanos;
use crate::model::sweep::Measure;

const HIGHEST_COUNT: u32 = 65_536;
const MOST_REPEATS: i64 = 100;

const EXAMPLES: &str = "\
Examples:
  iowatch sweep --threads 1,2,4,8,16 -- ./import --jobs {}
  iowatch sweep --threads auto --max-p99 5ms --duration 10s -- ./load --workers={}";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The thread counts to try: 1,2,4,8 or 1-8, or auto to search for the best
    #[arg(long, value_name = "COUNTS", value_parser = counts, allow_hyphen_values = true, required = true)]
    threads: Vec<Counts>,

    /// Run each count this many times, interleaved, and show the spread
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=MOST_REPEATS))]
    pub repeat: u32,

    /// Recommend only counts whose p99 request latency is at most this
    #[arg(long, value_name = "DURATION", value_parser = positive_duration, allow_hyphen_values = true)]
    max_p99: Option<Nanos>,

    /// Stop each run after this long [default: let it finish]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration, allow_hyphen_values = true)]
    pub duration: Option<Nanos>,

    /// Run this shell script before each run; it is not measured
    #[arg(long, value_name = "SCRIPT", value_hint = ValueHint::CommandString)]
    pub prepare: Option<OsString>,

    /// How to measure throughput
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    measure: MeasureChoice,

    /// Only this device: sda, /dev/sda1, a symlink to a device, or any path on its filesystem
    #[arg(short, long, value_name = "DEV", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
    pub device: Vec<String>,

    /// Add hardware counters where the machine has them
    #[arg(long)]
    pub counters: bool,

    /// The format [default: from the extension of --output, or else text]
    #[arg(long, value_enum, ignore_case = true, help_heading = "Output")]
    pub format: Option<Format>,

    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    pub output: Option<PathBuf>,

    /// Let --output overwrite a recording
    #[arg(long, help_heading = "Output")]
    pub force: bool,

    /// Print nothing but warnings and errors
    #[arg(short, long, help_heading = "Output")]
    pub quiet: bool,

    /// Show the command's own output, on standard error
    #[arg(long, help_heading = "Output")]
    pub show_output: bool,

    /// The command to run. Each {} is replaced by the thread count, which is also in
    /// IOWATCH_THREADS
    #[arg(last = true, required = true, value_name = "COMMAND", value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    Csv,
    Html,
}

#[derive(ValueEnum, Clone, Copy, Debug, Default, PartialEq, Eq)]
enum MeasureChoice {
    /// Choose by what the command does
    #[default]
    Auto,
    /// Bytes to and from block devices
    Device,
    /// Bytes in read and write calls
    Calls,
    /// Runs finished, for a command whose total work is fixed
    Runs,
    /// Threads finished, for a command whose work for each thread is fixed
    ThreadRuns,
    /// CPU time, for a command that runs for a fixed time
    Cpu,
}

impl Args {
    pub fn goal(&self) -> Goal {
        let measure = match self.measure {
            MeasureChoice::Auto => None,
            MeasureChoice::Device => Some(Measure::Device),
            MeasureChoice::Calls => Some(Measure::Calls),
            MeasureChoice::Runs => Some(Measure::Runs),
            MeasureChoice::ThreadRuns => Some(Measure::ThreadRuns),
            MeasureChoice::Cpu => Some(Measure::Cpu),
        };
        Goal { measure, max_p99: self.max_p99 }
    }

    /// The counts of every `--threads` together.
    pub fn counts(&self) -> Result<Counts, String> {
        if self.threads.iter().all(|counts| *counts == Counts::Auto) {
            return Ok(Counts::Auto);
        }
        let mut all = Vec::new();
        for counts in &self.threads {
            let Counts::List(list) = counts else { return Err(AUTO_ALONE.into()) };
            all.extend(list);
        }
        distinct(all)
    }
}

const AUTO_ALONE: &str = "auto chooses the counts itself, so it cannot be mixed with others";

/// Reads `auto`, or counts and ranges with commas or white space between them.
fn counts(text: &str) -> Result<Counts, String> {
    let words = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty());
    let words: Vec<&str> = words.collect();
    match words.iter().any(|word| word.eq_ignore_ascii_case("auto")) {
        true if words.len() == 1 => Ok(Counts::Auto),
        true => Err(AUTO_ALONE.into()),
        false => distinct(
            words.into_iter().map(range).collect::<Result<Vec<_>, _>>()?.into_iter().flatten(),
        ),
    }
}

fn range(word: &str) -> Result<std::ops::RangeInclusive<u32>, String> {
    let count = |digits: &str| match digits.parse::<u128>() {
        Ok(0) => Err("a count must be at least 1".to_owned()),
        Ok(count) if count <= HIGHEST_COUNT.into() => Ok(count as u32),
        Ok(_) => Err(format!("a count can be {HIGHEST_COUNT} at most")),
        Err(_) => {
            Err(format!("'{word}' is not a count; write a list such as 1,2,4,8 or 1-8, or auto"))
        }
    };
    let (first, last) = word.split_once("..").or(word.split_once('-')).unwrap_or((word, word));
    let (first, last) = (count(first)?, count(last)?);
    if first > last {
        Err(format!("a range must rise, as {last}-{first} does"))
    } else {
        Ok(first..=last)
    }
}

fn distinct(counts: impl IntoIterator<Item = u32>) -> Result<Counts, String> {
    let mut list = Vec::new();
    for count in counts {
        if !list.contains(&count) {
            list.push(count);
        }
        if list.len() > MOST_COUNTS {
            return Err(format!("there can be {MOST_COUNTS} counts at most; auto needs far fewer"));
        }
    }
    if list.is_empty() {
        return Err("it is empty; write a list such as 1,2,4,8 or 1-8, or auto".into());
    }
    Ok(Counts::List(list))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_read_as_people_type_them() {
        for text in ["1,2,3,8", "1, 2, 3, 8,", "1 2\n3 8", "1-3,8", "1..3,8", "1,2,2,3,1,8"] {
            assert_eq!(counts(text), Ok(Counts::List(vec![1, 2, 3, 8])), "{text}");
        }
        assert_eq!(counts(" Auto"), Ok(Counts::Auto));
    }

    #[test]
    fn bad_counts_say_why() {
        for (text, reason) in [
            ("1,0", "at least 1"),
            ("", "empty"),
            ("1,two", "'two' is not a count"),
            ("-4", "'-4' is not a count"),
            ("1.5", "'1.5' is not a count"),
            ("8-1", "as 1-8 does"),
            ("99999999999", "65536 at most"),
            ("1-65536", "64 counts at most"),
            ("4,auto", "cannot be mixed"),
        ] {
            assert!(counts(text).unwrap_err().contains(reason), "{text}");
        }
    }
}
