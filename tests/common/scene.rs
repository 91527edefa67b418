//! Stages incidents, and compares the verdict with what was staged.
//!
//! An incident is a function that sets up a [`Scene`], once `sick` and once as its healthy twin.
//! Scenes play at the same time, each in its own cgroup, and one recording has them all.

use std::any::Any;
use std::rc::Rc;
use std::time::Instant;

use serde_json::{Value, json};

use super::*;

pub type Incident = fn(&mut Scene);
type Action = Box<dyn FnOnce()>;
type Truth = Box<dyn Fn(&[Value]) -> f64>;

pub struct Scene {
    pub sick: bool,
    /// One that the scene beside it does not use.
    pub cpu: usize,
    /// The cgroup of the victim, that of all others, and the parent of both.
    pub service: Rc<Cgroup>,
    pub outside: Rc<Cgroup>,
    pub cgroup: Rc<Cgroup>,
    /// The victim's processes, and the others that wait to start with them.
    victims: Vec<Load>,
    others: Vec<Load>,
    running: Vec<Load>,
    cues: Vec<(u64, Action)>,
    /// Done once the recording has ended.
    epilogue: Vec<Action>,
    props: Vec<Rc<dyn Any>>,
    /// What the verdict must hold, and the time lost where that is not what the twin saves.
    expected: Value,
    truth: Option<Truth>,
    pub needs_why: bool,
    is_narrow: bool,
    pids: Vec<u32>,
    reports: Vec<Value>,
}

impl Scene {
    /// It is dropped after the processes, and before what was kept earlier.
    pub fn keep<T: 'static>(&mut self, prop: T) -> Rc<T> {
        let prop = Rc::new(prop);
        self.props.push(prop.clone());
        prop
    }

    /// `sick` for the incident, and `well` for its twin.
    pub fn either<T>(&self, sick: T, well: T) -> T {
        if self.sick { sick } else { well }
    }

    /// A process of the victim's, named `victim`, which does `before` at once.
    pub fn victim(&mut self, before: &str, steps: &str) -> u32 {
        let load = Load::paused(&format!("name victim; {} {before}", self.service.enter()), steps);
        self.pids.push(load.pid());
        self.victims.push(load);
        self.pids[self.pids.len() - 1]
    }

    /// Another process, which starts with the victim.
    pub fn other(&mut self, name: &str, before: &str, steps: &str) -> u32 {
        let load = Load::paused(&format!("name {name}; {} {before}", self.outside.enter()), steps);
        let pid = load.pid();
        self.others.push(load);
        pid
    }

    /// One that is at work before the recording starts, and until after it ends.
    pub fn busy(&mut self, name: &str, before: &str, steps: &str) -> u32 {
        let pid = self.other(name, before, &format!("repeat 1000000; {steps}; end"));
        self.running.extend(self.others.pop());
        self.running.last_mut().unwrap().open_gate();
        pid
    }

    /// Only in the sick scene, so many milliseconds after the start.
    pub fn at(&mut self, time: u64, action: impl FnOnce() + 'static) {
        if self.sick {
            self.cues.push((time, Box::new(action)));
        }
    }

    /// In the sick scene the recording ends after the last cue, and only this frees the victim.
    pub fn afterwards(&mut self, action: impl FnOnce() + 'static) {
        if self.sick {
            self.epilogue.push(Box::new(action));
        }
    }

    pub fn expect(&mut self, kind: &str, culprit: Value) {
        (self.expected["kind"], self.expected["culprit"]) = (kind.into(), culprit);
    }

    /// A further field of the verdict.
    pub fn expect_also(&mut self, field: &str, value: Value) {
        self.expected[field] = value;
    }

    /// The other processes suffer as much, so the verdict is asked for the victim alone.
    pub fn narrow(&mut self) {
        self.is_narrow = true;
    }

    /// The victim's work is done by processes that it forks.
    pub fn with_children(&mut self) {
        self.pids.clear();
    }

    /// The time lost, from the reports of the victim's threads.
    pub fn lost(&mut self, truth: impl Fn(&[Value]) -> f64 + 'static) {
        self.truth = Some(Box::new(truth));
    }

    fn held_up(&self) -> f64 {
        let is_cpu = self.expected["kind"].text().starts_with("cpu");
        sum(&self.reports, if is_cpu { "runqueue_ns" } else { "io_sleep_ns" })
    }

    fn finish(&mut self) {
        self.epilogue.drain(..).for_each(|action| action());
        self.reports.extend(self.victims.drain(..).flat_map(Load::finish));
    }

    /// The victim, wherever a finding lists it.
    pub fn as_victim<'a>(&self, finding: &'a Value) -> Option<&'a Value> {
        let mut all = [&finding["victim"]].into_iter().chain(finding["also"].list());
        all.find(|victim| victim["cgroup"] == self.service.path)
    }

    /// As [`Self::is_found`], though another that suffers as much may be named first.
    pub fn is_among(&self, finding: &Value) -> bool {
        let mut seen = finding.clone();
        seen["victim"] = self.as_victim(finding).cloned().unwrap_or_default();
        self.is_found(&seen)
    }

    /// Whether a finding has the expected kind, victim and culprit.
    pub fn is_found(&self, finding: &Value) -> bool {
        let victim = &finding["victim"];
        holds(finding, &self.expected)
            && (self.pids.iter().any(|&pid| victim["pid"] == pid)
                || self.pids.is_empty() && victim["comm"] == "victim")
            && victim["cgroup"] == self.service.path
    }
}

/// Also after a failure, since what waits may not be killed.
impl Drop for Scene {
    fn drop(&mut self) {
        self.cues.clear();
        self.epilogue.drain(..).for_each(|action| action());
        (self.victims, self.others, self.running, self.truth) = Default::default();
        while self.props.pop().is_some() {}
    }
}

pub fn sum(reports: &[Value], field: &str) -> f64 {
    reports.iter().map(|report| report[field].float()).sum()
}

/// Whether `value` has all that `expected` does. A string that ends in `*` stands for its start.
fn holds(value: &Value, expected: &Value) -> bool {
    match expected {
        Value::Object(fields) => fields.iter().all(|(name, field)| holds(&value[name], field)),
        Value::Array(items) => items.iter().enumerate().all(|(at, item)| holds(&value[at], item)),
        Value::String(text) if text.ends_with('*') => {
            value.as_str().is_some_and(|it| it.starts_with(text.trim_end_matches('*')))
        }
        _ => value == expected,
    }
}

/// Scenes that have been played, and their recording.
pub struct Stage {
    pub scenes: Vec<Scene>,
    pub recording: String,
    pub cgroup: Cgroup,
    _folder: Scratch,
}

impl Stage {
    pub fn play(cast: &[(Incident, bool)]) -> Self {
        let folder = Scratch::new();
        let (recording, cgroup) = (folder.file("run.iow"), Cgroup::new().delegated());
        let mut stage = Self { scenes: Vec::new(), recording, cgroup, _folder: folder };
        for (index, &(incident, sick)) in cast.iter().enumerate() {
            let cgroup = Rc::new(stage.cgroup.child(&index.to_string()).delegated());
            let [service, outside] = ["service", "outside"].map(|it| Rc::new(cgroup.child(it)));
            let mut scene = Scene {
                sick,
                cpu: (index + 1) % 2,
                service,
                outside,
                cgroup,
                victims: Vec::new(),
                others: Vec::new(),
                running: Vec::new(),
                cues: Vec::new(),
                epilogue: Vec::new(),
                props: Vec::new(),
                expected: json!({ "certain": true, "steady": false, "severity": "incident" }),
                truth: None,
                needs_why: false,
                is_narrow: false,
                pids: Vec::new(),
                reports: Vec::new(),
            };
            incident(&mut scene);
            stage.scenes.push(scene);
        }

        let scenes = &mut stage.scenes;
        let why = if scenes.iter().any(|it| it.needs_why) { "--why" } else { "" };
        let options = format!("{why} --slow 250ms --cgroup {}", stage.cgroup.path);
        let watch = Watch::spawn(&mut iowatch(&format!("record {options} -o {}", stage.recording)));
        let (began, mut cues) = (Instant::now(), Vec::new());
        for scene in scenes.iter_mut() {
            scene.others.iter_mut().chain(&mut scene.victims).for_each(Load::open_gate);
            cues.append(&mut scene.cues);
        }
        cues.sort_by_key(|cue| cue.0);
        for (time, action) in cues {
            std::thread::sleep(ms(time).saturating_sub(began.elapsed()));
            action();
        }
        // Those that end only afterwards must not wait any longer.
        if scenes.iter().all(|it| it.epilogue.is_empty()) {
            scenes.iter_mut().for_each(Scene::finish);
        }
        watch.0.signal(Signal::INT);
        watch.0.succeed();
        scenes.iter_mut().for_each(Scene::finish);
        stage
    }

    /// The findings that `report` gives with these options.
    #[track_caller]
    pub fn findings(&self, options: &str) -> Vec<Value> {
        let mut report = iowatch(&format!("report {} --format json {options}", self.recording));
        Run::new(Process::spawn(&mut report).succeed()).summary["findings"].list().to_vec()
    }

    /// Each incident is the verdict of its scene, and its twin has no stall.
    #[track_caller]
    pub fn check(incidents: &[Incident]) {
        let stage =
            Self::play(&Vec::from_iter(incidents.iter().flat_map(|&it| [(it, true), (it, false)])));
        for [sick, twin] in stage.scenes.as_chunks().0 {
            let scope = format!(
                "--cgroup {}",
                if sick.is_narrow { &sick.service } else { &sick.cgroup }.path
            );
            let findings = stage.findings(&scope);
            // A bottleneck's rank depends on the emulator: its pauses are real incidents, and the CPU
            // time that it adds leaves a doubt whether the bottleneck is all.
            let is_outranked = in_guest() && sick.expected["severity"] == "bottleneck";
            let first = findings.iter().find(|it| !is_outranked || it["severity"] == "bottleneck");
            let (verdict, all) = (first.unwrap_or(&findings[0]), json!(findings));
            println!("{}\n  {}\n  {}", verdict["text"], verdict["evidence"], verdict["remedy"]);
            assert!(sick.is_found(verdict), "no {} first in {all:#}", sick.expected);
            assert!(
                verdict["remedy"].is_string() && verdict["from_ns"].int() < verdict["to_ns"].int()
            );
            let truth =
                sick.truth.as_ref().map_or(sick.held_up() - twin.held_up(), |it| it(&sick.reports));
            let figure = if verdict["kind"] == "errors" { "count" } else { "lost_ns" };
            let reported = verdict[figure].float();
            println!("  {:.2} times the truth: {}", reported / truth, verdict["text"]);
            let span = verdict["to_ns"].int() - verdict["from_ns"].int();
            assert!(verdict["held_ns"].int() <= span.min(verdict["lost_ns"].int()), "{verdict:#}");
            if in_guest() {
                assert!(reported > 0.0 && reported <= sum(&sick.reports, "life_ns"), "{reported}");
            } else {
                assert_within("the time lost", reported, truth, 20.0);
                assert_eq!(stage.findings(&format!("{scope} --interval 10ms")), findings);
            }

            let calm = stage.findings(&format!("--cgroup {}", twin.service.path));
            let is_quiet = |it: &Value| {
                let is_steady = it["steady"] == true
                    && (verdict["steady"] == false || it["kind"] == "not_io_bound");
                // Emulation can hold the twin up in other ways.
                is_steady || in_guest() && it["kind"] != verdict["kind"]
            };
            assert!(
                calm.iter().all(is_quiet),
                "the twin of {}: {:#}",
                verdict["text"],
                json!(calm)
            );
        }
    }
}
