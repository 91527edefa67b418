//! The verdict's score on real programs. scripts/score runs this, and docs/score.md describes it.
//!
//! It runs as the user. For each trial it starts itself again, as root or in a guest, and that
//! process hands the trial's files back as a tar archive.

#[path = "../common/mod.rs"]
mod common;
#[path = "../../src/analysis/simulator/grade.rs"]
mod grade;

mod account;
mod cure;
mod evidence;
mod noise;
mod plan;
mod programs;
mod rig;
mod table;
mod trial;
mod troubles;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use clap::{Parser, ValueEnum};

use account::Effect;
use common::{IOWATCH, Process, Scratch, command};
use grade::Grade;
use plan::Plan;
use table::{ACCOUNT, Graded, Table};

const TOP: &str = env!("CARGO_MANIFEST_DIR");
/// From 7.0 on, emulation makes the kernel skip programs' runs all the time.
const GUEST: &str = "6.12";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Check {
    /// Each server's reply times are those of its clients' own clock
    Replies,
    /// No program has a stall while it is healthy, idle or ending, on any of 20 disks
    Calm,
}

/// Stages trials of real programs, grades iowatch's verdict on each, and prints a table.
#[derive(Parser)]
#[command(bin_name = "scripts/score")]
struct Options {
    /// Chooses the trials
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many to draw, before any filter
    #[arg(long, default_value_t = 120)]
    trials: usize,
    /// Grade the kept recordings again, and stage nothing
    #[arg(long)]
    regrade: bool,
    /// Stage each trial beside a flood of short requests, so that iowatch sums
    #[arg(long, conflicts_with_all = ["fixed", "check"])]
    flood: bool,
    /// Take CI's handful instead, and fail unless each is right with --why and a filter
    #[arg(long, conflicts_with_all = ["seed", "trials"])]
    fixed: bool,
    /// Check the evidence instead, and fail on any fault
    #[arg(long, conflicts_with_all = ["fixed", "regrade", "trials"])]
    check: Option<Check>,
    /// Only trials with all these words: a program, trouble, onset, noise or number, or host or guest
    filter: Vec<String>,
    #[arg(long, hide = true)]
    stage: Option<usize>,
}

fn target(part: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("score").join(part)
}

fn built(plan: &Plan) -> PathBuf {
    target("programs").join(plan.program.name)
}

impl Options {
    fn plans(&self) -> Vec<Plan> {
        let healthy =
            |times: usize| plan::healthy(self.seed).take(programs::PROGRAMS.len() * times);
        match self.check {
            Some(Check::Replies) => healthy(1).filter(|plan| !plan.program.is_batch).collect(),
            Some(Check::Calm) => healthy(20).collect(),
            None if self.fixed => plan::fixed().collect(),
            None => plan::draw(self.seed).take(self.trials).collect(),
        }
    }

    /// It has all the plan's words, so that a change to the lists cannot mix up two trials.
    fn folder(&self, plan: &Plan) -> PathBuf {
        let set = if self.fixed { "fixed".into() } else { self.seed.to_string() };
        target(&(set + if self.flood { "-flood" } else { "" })).join(plan.words().join("_"))
    }

    /// `None` if it could not be staged. CI needs a grade, so one of its trials that is spoilt, and
    /// so has no truth, is staged again.
    fn try_out(&self, plan: &Plan) -> Option<Graded> {
        let folder = self.folder(plan);
        let attempt = || (self.regrade || stage_into(plan, &folder)).then(|| table::grade(&folder));
        let mut graded = attempt()?;
        for _ in 0..2 {
            if let (true, Err(reason)) = (self.fixed, &graded) {
                println!("----  {plan}: again, since {reason}");
                graded = attempt()?;
            }
        }
        Some(graded)
    }
}

fn build(plan: &Plan) {
    fs::create_dir_all(built(plan)).unwrap();
    let mut shell = command("bash -ec");
    shell.arg([plan.program.build, evidence::BUILD_CLOCK].join("\n")).current_dir(built(plan));
    Process::spawn(shell.env("SOURCES", format!("{TOP}/tests/score/servers"))).succeed();
}

fn check_here(plan: &Plan, check: Check) -> ExitCode {
    let checked = match check {
        Check::Replies => evidence::replies(plan, &built(plan)),
        Check::Calm => evidence::calm(plan, &built(plan)),
    };
    match &checked {
        Ok(found) => println!("ok     {plan}: {found}"),
        Err(found) => println!("FAULT  {plan}: {found}"),
    }
    ExitCode::from(u8::from(checked.is_err()))
}

fn stage_here(plan: &Plan, beside_flood: bool) -> ExitCode {
    let folder = Scratch::new();
    let account = trial::stage(plan, &built(plan), Path::new(&folder.path), beside_flood);
    fs::write(folder.file(ACCOUNT), serde_json::to_vec(&account).unwrap()).unwrap();
    let archive = Command::new("tar").args(["-c", "-C", &folder.path, "."]).status().unwrap();
    ExitCode::from(u8::from(!archive.success()))
}

/// This program again, where it can stage that trial.
fn stager(plan: &Plan) -> Command {
    let mut stager = if plan.trouble.needs_guest {
        let mut guest = Command::new(format!("{TOP}/tests/guest/boot"));
        guest.arg(GUEST).env("GUEST_KEEP", Path::new(IOWATCH).parent().unwrap().parent().unwrap());
        guest
    } else {
        command(if rustix::process::geteuid().is_root() { "env" } else { "sudo" })
    };
    stager.arg(std::env::current_exe().unwrap()).args(std::env::args_os().skip(1));
    stager.arg(format!("--stage={}", plan.number));
    stager
}

/// False if it could not be staged; the reason has then been printed.
fn stage_into(plan: &Plan, folder: &Path) -> bool {
    let _ = fs::remove_dir_all(folder);
    fs::create_dir_all(folder).unwrap();
    // Recordings hold the whole machine's names.
    fs::set_permissions(folder.parent().unwrap(), fs::Permissions::from_mode(0o700)).unwrap();
    let mut stager = stager(plan).stdout(Stdio::piped()).spawn().unwrap();
    let mut unpack = command("tar -x --no-same-owner --touch -C");
    unpack.arg(folder).stdin(stager.stdout.take().unwrap()).stderr(Stdio::null());
    let is_unpacked = unpack.status().unwrap().success();
    stager.wait().unwrap().success() && is_unpacked
}

fn main() -> ExitCode {
    let options = Options::parse();
    let mut plans = options.plans();
    if let Some(number) = options.stage {
        // A trial is short, and only its end removes its disks and its limits.
        ctrlc::set_handler(|| eprintln!("score: finishing this trial first")).unwrap();
        let plan = plans.iter().find(|plan| plan.number == number).unwrap();
        return options
            .check
            .map_or_else(|| stage_here(plan, options.flood), |check| check_here(plan, check));
    }
    plans.retain(|plan| options.filter.iter().all(|word| plan.words().contains(word)));
    if plans.is_empty() {
        let programs = Vec::from_iter(programs::PROGRAMS.iter().map(|it| it.name)).join(" ");
        let troubles = Vec::from_iter(troubles::TROUBLES.iter().map(|it| it.name)).join(" ");
        eprintln!("score: no trial has all of {:?}; --trials draws more", options.filter);
        eprintln!("programs: {programs}\ntroubles: none {troubles}");
        return ExitCode::from(2);
    }
    if options.regrade {
        plans.retain(|plan| options.folder(plan).join(ACCOUNT).exists());
        if plans.is_empty() {
            eprintln!("score: none of those trials is kept; run it without --regrade first");
            return ExitCode::from(2);
        }
    } else {
        let programs = BTreeMap::from_iter(plans.iter().map(|plan| (plan.program.name, plan)));
        programs.into_values().for_each(build);
    }

    if options.check.is_some() {
        let faults = plans.iter().filter(|plan| !stager(plan).status().unwrap().success()).count();
        println!("\n{} trials, of which {faults} had a fault", plans.len());
        return ExitCode::from(u8::from(faults > 0));
    }
    let (mut table, mut spoilt, mut failed) = (Table::default(), 0, 0);
    for plan in &plans {
        let Some(graded) = options.try_out(plan) else {
            println!("----  {plan}: it could not be staged");
            failed += 1;
            continue;
        };
        match graded {
            Ok(grades) => {
                table::print_trial(plan, &grades);
                table.add(plan, &grades);
                let effect = table.add_cure(plan, &options.folder(plan));
                failed +=
                    usize::from(options.fixed && effect.is_some_and(|it| it != Effect::Cured));
                let (outcome, grade) = grades.last().unwrap();
                let is_as_planned = outcome.truth.root.is_none() == plan.trouble.kinds.is_empty();
                failed += usize::from(options.fixed && !(is_as_planned && *grade == Grade::Right));
            }
            Err(reason) => {
                println!("----  {plan}: spoilt, since {reason}");
                spoilt += 1;
                failed += usize::from(options.fixed);
            }
        }
    }
    table.print();
    println!("\n{} trials, of which {spoilt} were spoilt and {failed} failed", plans.len());
    ExitCode::from(u8::from(failed > 0))
}
