//! A verdict's commands cure its incident, and `undo` takes them back. tests/guest has the remedies
//! that change a whole machine, and those for systemd and podman.

use serde_json::{Value, json};

use crate::common::*;

/// Watches the victim's work, and returns the verdict and the time that the work took.
fn verdict(victim: &Cgroup, work: &dyn Fn() -> f64) -> (Value, f64) {
    let watch = Watch::start(&format!("--cgroup {}", victim.path));
    let time = work();
    (watch.stop().summary["findings"][0].clone(), time)
}

fn timed(script: &str) -> f64 {
    load(script)["life_ns"].float()
}

#[test]
fn a_neighbour_is_limited_and_that_limit_is_then_no_incident() {
    let threads = "thread; repeat 1000000; write 4096 4096; end; end;".repeat(8) + "join";
    for (steps, unit) in [(&*threads, "iops"), ("repeat 1000000; read 0 524288; end", "bps")] {
        let (disk, scope) = (Disk::serial(64), Cgroup::new().delegated());
        disk.faults().add(Rule::delay(ms(2)));
        disk.faults().limit(20 * MIB);
        let [shop, batch] = ["shop", "batch"].map(|it| scope.child(it));
        // The undo must put back the limit that there was.
        batch.limit_iops(&disk.name, 5000);
        let reads =
            format!("{} direct {}; repeat 60; read 0 4096; sleep 2; end", shop.enter(), disk.path);
        let work = &|| timed(&reads);
        let mut hog = Load::paused(&format!("{} direct {}", batch.enter(), disk.path), steps);
        let watch = Watch::start(&format!("--cgroup {}", shop.path));
        let healthy = work();
        hog.open_gate();
        let sick = work();
        let finding = watch.stop().summary["findings"][0].clone();
        let [command] = &lines(&finding["commands"])[..] else { panic!("{finding:#}") };
        assert!(command.contains(unit) && command.contains(&batch.path), "{command}");

        let (shell, settings) =
            (&|it: &[String]| scope.run_lines(it).unwrap(), &|| scope.settings());
        Cure { work, times: [healthy, sick], shell, settings }.prove_and(&finding, || {
            let (next, _) = verdict(&batch, &|| work() + work() + work());
            let seen = json!([next["kind"], next["severity"], next["commands"]]);
            assert_eq!(seen, json!(["io_limit", "bottleneck", []]), "{next:#}");
        });
    }
}

#[test]
fn a_limit_that_holds_a_service_is_raised() {
    let (disk, scope) = (Disk::serial(64), Cgroup::new().delegated());
    disk.faults().add(Rule::delay(ms(2)));
    let shop = scope.child("shop");
    let work = &|| timed(&format!("{} direct {}; read 0 4096 15", shop.enter(), disk.path));
    let healthy = work();
    shop.limit_iops(&disk.name, 20);
    let (finding, sick) = verdict(&shop, work);
    let (shell, settings) = (&|it: &[String]| scope.run_lines(it).unwrap(), &|| scope.settings());
    Cure { work, times: [healthy, sick], shell, settings }.prove(&finding);
}

/// `victim` and `hogs` are the steps that put each in its place. Returns the commands.
fn cure_cpu(scope: &Cgroup, victim: &str, hogs: &str) -> Vec<String> {
    let work = &|| timed(&format!("name victim; {victim} pin 1; repeat 12; spin 15; sleep 2; end"));
    let healthy = work();
    let hogs = [(); 3].map(|()| Load::start(&format!("name hog; {hogs} pin 1; spin 100000")));
    let watch = Watch::start("--why --comm victim");
    let sick = work();
    let finding = watch.stop().summary["findings"][0].clone();
    let pids = hogs.each_ref().map(Load::pid);
    let shell = &|all: &[String]| {
        for line in all {
            let is_for = |pid| line.ends_with(&format!(" {pid}"));
            match pids.into_iter().any(is_for) {
                true => drop(Process::spawn(command("sh -c").arg(line)).succeed()),
                false => scope.run_lines(&[line]).unwrap(),
            }
        }
    };
    let policies = || pids.map(|pid| run(&format!("chrt --pid {pid}")));
    let settings = &|| (scope.settings(), policies());
    Cure { work, times: [healthy, sick], shell, settings }.prove(&finding);
    lines(&finding["commands"])
}

#[test]
fn a_service_beside_rivals_is_helped_where_their_groups_part() {
    let scope = Cgroup::new().delegated();
    let [system, users] = ["system", "users"].map(|it| scope.child(it).delegated());
    let [shop, backup, login] =
        [system.child("shop"), system.child("backup"), users.child("login")];
    [&backup, &users].iter().for_each(|it| it.weigh(400));

    for (hogs, changed) in [(&backup, &backup), (&login, &users)] {
        let commands = cure_cpu(&scope, &shop.enter(), &hogs.enter());
        assert!(
            commands.len() == 1 && commands[0].contains(&format!("{}/cpu.", changed.path)),
            "{commands:?}"
        );
    }
    let commands = cure_cpu(&scope, &shop.enter(), &shop.enter());
    assert!(
        commands.len() == 3 && commands[0].starts_with("chrt --all-tasks --idle"),
        "{commands:?}"
    );
}
