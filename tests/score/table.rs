//! Grades kept trials in each of the four modes, and adds the grades up. It needs no root.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use jiff::Timestamp;
use serde_json::Value;

use crate::account::{Account, Effect, Outcome};
use crate::common::*;
use crate::grade::{Grade, Score};
use crate::plan::Plan;
use crate::trial::RECORDINGS;

pub const ACCOUNT: &str = "account.json";
const MODES: [&str; 4] = ["no options", "a filter", "--why", "--why, a filter"];

/// In the order of [`MODES`]. The error says why the trial cannot be graded.
pub type Graded = Result<Vec<(Outcome, Grade)>, String>;

fn account(folder: &Path) -> Account {
    serde_json::from_slice(&fs::read(folder.join(ACCOUNT)).unwrap()).unwrap()
}

pub fn grade(folder: &Path) -> Graded {
    let account = account(folder);
    let filters = [String::new(), format!("--cgroup {}", account.staged.victims[0])];
    let reports = RECORDINGS.map(|(recording, _)| {
        filters.each_ref().map(|filter| {
            let mut report = iowatch(&format!("report --format json -i 1h {filter}"));
            Process::spawn(report.arg(folder.join(recording)))
        })
    });
    let graded = reports.into_iter().flatten().map(|report| {
        let run = Run::new(report.succeed());
        let began: Timestamp = run.records[0]["time"].text().parse().unwrap();
        let began = began.as_duration().as_secs_f64();
        let outcome =
            account.outcome(&(began..began + run.summary["duration_ns"].float() / 1e9))?;
        let stalls = Vec::<Value>::from_iter(run.all("stall").into_iter().cloned());
        let grade = outcome.truth.grade(run.summary["findings"].list(), &stalls);
        Ok((outcome, grade))
    });
    graded.collect()
}

/// A line for the trial, and one for each mode that is wrong.
pub fn print_trial(plan: &Plan, grades: &[(Outcome, Grade)]) {
    let (Outcome { truth, contrast }, _) = &grades[MODES.len() - 1];
    let truth = match truth.root.as_ref().map(|root| root.held_ns) {
        Some(Some(held)) => format!("held {:.2} s, at {contrast:.1} times", held as f64 / 1e9),
        Some(None) => "failed".into(),
        None => "healthy".into(),
    };
    let marks = grades.iter().map(|(_, grade)| match grade {
        Grade::Right => 'R',
        Grade::Undetermined => '?',
        Grade::Wrong(_) => 'W',
    });
    println!("{}  {plan}: {truth}", String::from_iter(marks));
    for (mode, (_, grade)) in MODES.iter().zip(grades) {
        if let Grade::Wrong(fault) = grade {
            println!("        {mode:16} {fault}");
        }
    }
}

type Row = [Score; MODES.len()];

#[derive(Default)]
pub struct Table {
    troubles: BTreeMap<&'static str, Row>,
    programs: BTreeMap<&'static str, Row>,
    all: Row,
    /// By trouble.
    cures: BTreeMap<&'static str, BTreeMap<Effect, usize>>,
}

impl Table {
    pub fn add(&mut self, plan: &Plan, grades: &[(Outcome, Grade)]) {
        for (mode, (outcome, grade)) in grades.iter().enumerate() {
            let trouble =
                if outcome.truth.root.is_some() { plan.trouble.name } else { "(healthy)" };
            self.troubles.entry(trouble).or_default()[mode].add(grade);
            self.programs.entry(plan.program.name).or_default()[mode].add(grade);
            self.all[mode].add(grade);
        }
    }

    /// Prints what the trial's commands did, if it had any.
    pub fn add_cure(&mut self, plan: &Plan, folder: &Path) -> Option<Effect> {
        let Account { cure, rounds, .. } = account(folder);
        let (effect, figures) = cure.as_ref()?.effect(&rounds);
        println!("        {:16} {figures}", format!("{effect:?}").to_lowercase());
        for command in cure?.commands.iter().filter(|_| effect != Effect::Cured) {
            println!("{:25}{command}", "");
        }
        for row in [plan.trouble.name, "(all)"] {
            *self.cures.entry(row).or_default().entry(effect).or_default() += 1;
        }
        Some(effect)
    }

    pub fn print(&self) {
        let print = |name: &str, cells: [String; MODES.len()]| {
            println!("{name:12}{}", cells.map(|cell| format!("{cell:>17}")).concat());
        };
        let print_row = |name: &str, row: &Row| print(name, row.map(|score| score.to_string()));
        println!();
        print("", MODES.map(String::from));
        print("", MODES.map(|_| "right   ? wrong".into()));
        for rows in [&self.troubles, &self.programs] {
            rows.iter().for_each(|(name, row)| print_row(name, row));
            println!();
        }
        print_row("all", &self.all);
        print_row("percent", &self.all.map(Score::percent));
        println!("\nremedies");
        for (trouble, effects) in self.cures.iter().rev() {
            let counts =
                effects.iter().map(|(effect, count)| format!("{count} {effect:?}").to_lowercase());
            println!("{trouble:12}{}", Vec::from_iter(counts).join(", "));
        }
    }
}
