//! Output files: no command overwrites a recording unasked, and a misleading extension gets a
//! warning.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use crate::common::*;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/report/version1.iow");

/// Runs iowatch in `folder`.
fn run_in(folder: &Scratch, arguments: &str) -> Ended {
    Process::spawn(iowatch(arguments).current_dir(&folder.path)).wait()
}

#[test]
fn a_recording_is_replaced_only_with_force_whatever_its_name() {
    let sample = fs::read(SAMPLE).unwrap();
    for (arguments, follows_links) in [
        ("--duration 10ms -o FILE", true),
        ("--duration 10ms --format json -q -o FILE", true),
        ("--duration 10ms --textfile FILE", false),
        ("record --duration 10ms -o new.iow --textfile FILE", false),
        ("report sample -o FILE", true),
        ("report sample --format html -o FILE", true),
        ("sweep --threads 1 -o FILE -- true {}", true),
    ] {
        let folder = Scratch::new();
        for (name, bytes) in [("sample", &*sample), ("notes", &sample), ("cut", &sample[..100])] {
            fs::write(folder.file(name), bytes).unwrap();
        }
        symlink("notes", folder.file("soft")).unwrap();
        fs::hard_link(folder.file("notes"), folder.file("hard")).unwrap();
        for name in ["notes", "cut", "soft", "hard"] {
            let before = fs::read(folder.file(name)).unwrap();
            let ended = run_in(&folder, &arguments.replace("FILE", name));
            assert_eq!(
                (ended.status.code(), ended.stderr.lines().count()),
                (Some(1), 1),
                "{ended:?}"
            );
            let words = [&format!("{name} is a recording"), "--force", "iowatch record"];
            assert!(words.iter().all(|word| ended.stderr.contains(word)), "{ended:?}");
            assert_eq!(fs::read(folder.file(name)).unwrap(), before);
        }
        assert_eq!(fs::read_dir(&folder.path).unwrap().count(), 5);

        // The second time it is no recording any more.
        let name = if follows_links { "soft" } else { "notes" };
        for file in [format!("{name} --force"), name.into()] {
            let arguments = arguments.replace("FILE", &file).replace("new.iow", "/dev/null");
            let ended = run_in(&folder, &arguments);
            assert!(ended.status.success(), "{ended:?}");
            assert!(fs::read_to_string(folder.file("notes")).unwrap().lines().count() > 1);
        }
    }
}

#[test]
fn not_even_force_lets_a_command_write_over_its_own_recording() {
    let folder = Scratch::new();
    fs::copy(SAMPLE, folder.file("old")).unwrap();
    symlink("old", folder.file("link")).unwrap();
    for arguments in [
        "report old -o link --force",
        "record -o old --textfile ./old --force",
        "record -o new --textfile ./new",
    ] {
        let ended = run_in(&folder, arguments);
        assert_eq!(ended.status.code(), Some(2), "{ended:?}");
        assert!(ended.stderr.contains("the recording itself"), "{ended:?}");
    }
    assert_eq!(fs::read(folder.file("old")).unwrap(), fs::read(SAMPLE).unwrap());
    assert_eq!(fs::read_dir(&folder.path).unwrap().count(), 2);
}

#[test]
fn pipes_and_devices_are_written_without_being_read() {
    let folder = Scratch::new();
    let pipe = folder.file("pipe");
    run(&format!("mkfifo {pipe}"));
    for arguments in ["--duration 10ms", &format!("report {SAMPLE}")] {
        let reader = Process::spawn(&mut command(&format!("cat {pipe}")));
        assert!(run_in(&folder, &format!("{arguments} --format json -o pipe")).status.success());
        Run::new(reader.succeed());
        Run::new(run_in(&folder, &format!("{arguments} --format json -o /dev/stdout")));
    }
}

#[test]
fn a_name_that_promises_something_else_gets_a_warning_even_when_quiet() {
    let (live, record) = ("-q --duration 10ms", "record -q --duration 10ms");
    let (sweep, report) = ("sweep -q --threads 1", &*format!("report -q {SAMPLE}"));
    for (command, name, warning, holds) in [
        (live, "a.json", "as text, not as json", "VERDICT"),
        (live, "a.CSV", "add --format csv", "VERDICT"),
        (live, "a.prom", "--textfile", "VERDICT"),
        (live, "a.html", "iowatch report", "VERDICT"),
        (live, "a.pftrace", "not as perfetto", "VERDICT"),
        (live, "a.iow", "iowatch record", "VERDICT"),
        (live, "a.txt", "", "VERDICT"),
        (&format!("{live} --format text"), "a.json", "", "VERDICT"),
        (&format!("{live} --format json"), "a.csv", "", "\"summary\""),
        (&format!("{live} --format json"), "a.iow", "iowatch record", "\"summary\""),
        (report, "a.iow", "iowatch record", "VERDICT"),
        (record, "a.json", "as a recording, not as json", "MCAP"),
        (record, "a.iow", "", "MCAP"),
        (sweep, "a.prom", "as text, not as prometheus", "THREADS"),
        (sweep, "a.iow", "iowatch record", "THREADS"),
        (sweep, "a.json", "", "\"sweep\""),
    ] {
        let folder = Scratch::new();
        let work = if command == sweep { "-- true {}" } else { "" };
        let ended = run_in(&folder, &format!("{command} -o {name} {work}"));
        let about = format!("iowatch: warning: {name} ");
        let said = ended.stderr.lines().find(|line| line.starts_with(&about)).unwrap_or_default();
        assert!(ended.status.success() && said.contains(warning), "{command} {name}: {ended:?}");
        assert_eq!(said.is_empty(), warning.is_empty(), "{command} {name}: {ended:?}");
        let written = fs::read(folder.file(name)).unwrap();
        assert!(String::from_utf8_lossy(&written).contains(holds), "{command} {name}");
    }
}

#[test]
fn a_new_file_with_paths_in_it_is_its_owners_alone_and_metrics_stay_readable() {
    for (arguments, is_private) in [
        ("--duration 10ms -o out", true),
        ("--duration 10ms --format csv -o out", true),
        ("record --duration 10ms -o out", true),
        ("report SAMPLE -o out", true),
        ("report SAMPLE --format html -o out", true),
        ("report SAMPLE --format perfetto -o out", true),
        ("diff SAMPLE SAMPLE -o out", true),
        ("diff SAMPLE SAMPLE --format html -o out", true),
        ("sweep --threads 1 -o out -- true {}", true),
        ("--duration 10ms --format prometheus -o out", false),
        ("--duration 10ms --textfile out", false),
        ("report SAMPLE --format prometheus -o out", false),
    ] {
        let folder = Scratch::new();
        let mut shell = command("sh -c");
        shell.args([r#"umask 022; exec "$0" "$@""#, IOWATCH]).current_dir(&folder.path);
        shell.args(arguments.replace("SAMPLE", SAMPLE).split(' '));
        Process::spawn(shell.envs([("SUDO_UID", "65534"), ("SUDO_GID", "65534")])).succeed();
        let file = fs::metadata(folder.file("out")).unwrap();
        let expected = if is_private { (0o600, 65534) } else { (0o644, 0) };
        assert_eq!((file.mode() & 0o777, file.uid()), expected, "{arguments}");
    }
}
