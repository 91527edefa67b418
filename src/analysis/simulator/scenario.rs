//! Draws a machine and a trouble from a seed, and works out the truth from a healthy twin.

use std::ops::Range;

use fastrand::Rng;

use super::disk::{Cap, Design};
use super::grade::{BITE, Root, Truth};
use super::machine::{Machine, Program, SCOPE, Trace, cgroup, disk_name};
use crate::model::{MILLISECOND, Nanos, Op, SECOND};

const END: Nanos = 4 * SECOND;
const KIB: u32 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    None,
    /// Another program fills the disk.
    Neighbour,
    Slower,
    Pause,
    /// The volume's burst credit runs out.
    Cap,
}

pub struct Scenario {
    pub trouble: Trouble,
    pub machine: Machine,
    pub trace: Trace,
    /// How many times as long as usual the service's waits were during the trouble.
    pub contrast: f64,
    pub truth: Truth,
}

/// A random number, evenly distributed on a logarithmic scale.
fn between(rng: &mut Rng, least: f64, most: f64) -> f64 {
    least * (most / least).powf(rng.f64())
}

fn draw_disk(rng: &mut Rng) -> Design {
    let servers = between(rng, 1.0, 33.0) as u32;
    let seek = between(rng, 0.5, 8.0) * MILLISECOND as f64;
    // Some volumes have a cap that healthy work stays below.
    let iops = f64::from(servers) * SECOND as f64 / seek * between(rng, 0.8, 2.0);
    Design {
        servers,
        tags: servers * rng.u32(1..=8),
        seek: seek as Nanos,
        per_kib: (seek / between(rng, 32.0, 1024.0)) as Nanos,
        cached: if rng.bool() { rng.f64() * 0.6 } else { 0.0 },
        noise: rng.f64(),
        cap: (rng.u8(..4) == 0).then(|| Cap { iops, during: Vec::from([0..END; 1]) }),
        slow: Vec::new(),
        pauses: Vec::new(),
    }
}

/// A program whose threads together keep this share of the disk's servers busy, at most.
fn draw_program(rng: &mut Rng, name: &'static str, disk: &Design, load: f64) -> Program {
    let threads = between(rng, 1.0, 9.0) as u32;
    let sizes = [&[4][..], &[8], &[4, 4, 16, 64], &[4, 4, 4, 4, 128]];
    let sizes = Vec::from_iter(sizes[rng.usize(..sizes.len())].iter().map(|kib| kib * KIB));
    let mean_kib = sizes.iter().sum::<u32>() / KIB / sizes.len() as u32;
    let work = disk.seek + disk.per_kib * Nanos::from(mean_kib);
    let think = work as f64 * f64::from(threads) / f64::from(disk.servers) / load;
    Program {
        name,
        disk: 0,
        threads,
        batch: 1,
        op: if rng.bool() { Op::Read } else { Op::Write },
        sizes,
        think: (think as Nanos).max(Nanos::from(threads) * rng.u64(2..=10) * MILLISECOND),
        lifetime: (rng.u8(..3) == 0).then(|| rng.u32(1..=50)),
        during: 0..END,
    }
}

/// The service is the first program, and uses the first disk.
fn draw_healthy(rng: &mut Rng) -> Machine {
    let disks = vec![draw_disk(rng), draw_disk(rng)];
    let mut programs = vec![draw_program(rng, "service", &disks[0], 0.3)];
    if rng.bool() {
        programs.push(Program { threads: 1, ..draw_program(rng, "logger", &disks[0], 0.02) });
    }
    if rng.bool() {
        let program = draw_program(rng, "bystander", &disks[1], 1.0);
        programs.push(Program { disk: 1, batch: 2, sizes: vec![512 * KIB], think: 0, ..program });
    }
    Machine { disks, programs, end: END }
}

/// The times of a trouble, which lasts from before the run, comes once within it, or comes twice.
fn draw_times(rng: &mut Rng) -> Vec<Range<Nanos>> {
    let start = rng.u64(800..1300) * MILLISECOND;
    let spans: &[(Nanos, Nanos)] = match rng.u8(..3) {
        0 => &[(0, END)],
        1 => &[(start, start + 2 * SECOND)],
        _ => &[(start, start + 800 * MILLISECOND), (END - start, END - 300 * MILLISECOND)],
    };
    Vec::from_iter(spans.iter().map(|&(from, to)| from..to))
}

fn mean(waits: &[Range<Nanos>]) -> f64 {
    waits.iter().map(|wait| (wait.end - wait.start) as f64).sum::<f64>() / waits.len() as f64
}

/// The time in which at least one of these waits had lasted longer than `usual`.
fn overdue(waits: &[Range<Nanos>], usual: Nanos) -> Nanos {
    let (mut total, mut covered) = (0, 0);
    for wait in waits {
        total += wait.end.saturating_sub(covered.max(wait.start + usual));
        covered = covered.max(wait.end);
    }
    total
}

impl Scenario {
    pub fn draw(seed: u64) -> Self {
        use Trouble::*;
        let rng = &mut Rng::with_seed(seed);
        let mut machine = draw_healthy(rng);
        let trouble = [None, Neighbour, Slower, Pause, Cap][rng.usize(..5)];
        let (strength, mut times) = (between(rng, 3.0, 300.0), draw_times(rng));
        let usual = mean(&machine.run(seed).waits[0]);

        let (service, disk) = (machine.programs[0].clone(), &mut machine.disks[0]);
        match trouble {
            None => times.clear(),
            Slower => disk.slow.extend(times.iter().map(|during| (during.clone(), strength))),
            Pause => disk.pauses.clone_from(&times),
            Cap => {
                let cycle = usual * strength + service.think as f64;
                let iops = f64::from(service.threads) * SECOND as f64 / cycle;
                disk.cap = Some(super::disk::Cap { iops, during: times.clone() });
            }
            Neighbour => {
                // So many rounds of requests are ahead of the service's, on every server.
                let kib = *rng.choice(&[64, 256, 1024]).expect("a size");
                let work = (disk.seek + disk.per_kib * Nanos::from(kib)) as f64;
                let depth = (usual * strength / work).ceil() as u32 * disk.servers;
                let hog = draw_program(rng, "hog", disk, 1.0);
                let threads = hog.threads.max(2);
                machine.programs.extend(times.iter().map(|during| Program {
                    threads,
                    batch: depth.min(1024).div_ceil(threads),
                    sizes: vec![kib * KIB],
                    think: 0,
                    during: during.clone(),
                    ..hog.clone()
                }));
            }
        }

        let trace = machine.run(seed);
        // A hog's last requests outlast it.
        let hogs =
            machine.programs.iter().zip(&trace.waits).filter(|(program, _)| program.name == "hog");
        for (during, (_, waits)) in times.iter_mut().zip(hogs) {
            during.end = waits.iter().map(|wait| wait.end).fold(during.end, Nanos::max);
        }
        let meets_trouble = |wait: &&Range<Nanos>| {
            times.iter().any(|during| wait.start < during.end && wait.end > during.start)
        };
        let troubled = Vec::from_iter(trace.waits[0].iter().filter(meets_trouble).cloned());
        let contrast = if troubled.is_empty() { 1.0 } else { mean(&troubled) / usual };
        let root = (contrast >= BITE).then(|| Root {
            kinds: vec![if trouble == Neighbour { "neighbour" } else { "device" }.into()],
            culprit: if trouble == Neighbour { cgroup("hog") } else { disk_name(0) },
            involved: vec![disk_name(0)],
            pids: Default::default(),
            held_ns: Some(overdue(&troubled, usual as Nanos)),
            busy_ns: Some(overdue(&troubled, 0)),
            is_io: true,
            may_be_steady: matches!(trouble, Slower | Cap) && times[0].start == 0,
        });
        let truth = Truth { scope: SCOPE.into(), victims: vec![cgroup("service")], root };
        Self { trouble, machine, trace, contrast, truth }
    }
}
