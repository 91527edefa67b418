//! Each way to install gives a binary that does the main job away from the checkout.
//!
//! Builds start from a copy of the dependencies already built, and leave iowatch itself
//! unoptimised: what is tested here is that everything it needs comes along. They run as the
//! checkout's owner, so that root leaves nothing in that user's Cargo folder, and at the lowest
//! priority, since scripts/test runs the timed tests meanwhile.

#[path = "../common/mod.rs"]
mod common;

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use common::*;

const TOP: &str = env!("CARGO_MANIFEST_DIR");
const VERSION: &str = env!("CARGO_PKG_VERSION");
const PROFILE: &str = if cfg!(debug_assertions) { "dev" } else { "release" };

struct Workshop {
    folder: tempfile::TempDir,
    owner: fs::Metadata,
}

impl Workshop {
    fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("iowatch-install-").tempdir().unwrap();
        let owner = fs::metadata(TOP).unwrap();
        chown(&folder, Some(owner.uid()), Some(owner.gid())).unwrap();
        let workshop = Self { folder, owner };
        workshop.shell(
            r#"mkdir -p "target/${built##*/}"
            flock "$built/.cargo-lock" \
                cp -a --reflink=auto "$built"/{.fingerprint,build,deps} "target/${built##*/}""#,
        );
        workshop
    }

    fn file(&self, name: &str) -> String {
        format!("{}/{name}", self.folder.path().display())
    }

    /// Runs a script in the folder, and returns what it printed. `$cheap` holds Cargo's options.
    #[track_caller]
    fn shell(&self, script: &str) -> String {
        let cheap =
            format!("--profile {PROFILE} --config profile.{PROFILE}.package.iowatch.opt-level=0");
        let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
        let mut shell = command("chrt --idle 0 bash");
        shell.args(["-euo", "pipefail", "-c", script]).current_dir(&self.folder);
        shell.uid(self.owner.uid()).gid(self.owner.gid());
        shell.envs([
            ("top", TOP),
            ("version", VERSION),
            ("cheap", &cheap),
            ("CARGO_INCREMENTAL", "0"),
        ]);
        shell
            .env("built", Path::new(IOWATCH).parent().unwrap())
            .env("CARGO_TARGET_DIR", self.file("target"));
        shell.env("PATH", format!("{toolchain}:{}", std::env::var("PATH").unwrap()));
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

#[track_caller]
fn assert_marks_slow_writes(iowatch: &mut Command) {
    let disk = Disk::serial(16);
    disk.faults().add(Rule::delay(ms(300)).op(Op::Write).every(10));
    iowatch.args(["--format", "json", "--slow", "300ms", "--device", &disk.name]).current_dir("/");
    let watch = Watch::spawn(iowatch);
    load(&format!("name writer; direct {}; write 0 4096 20", disk.path));
    let run = watch.stop();
    let marked: Vec<_> =
        run.markers("slow", &disk.name).iter().map(|it| it["comm"].text()).collect();
    assert_eq!((marked, run.op(&disk.name, "write")["count"].int()), (vec!["writer"; 2], 20));
}

/// One test, so that dependencies that differ from the tests' own are built once.
#[test]
fn every_way_to_install_works() {
    let workshop = Workshop::new();
    from_git(&workshop);
    let made = package_the_crate(&workshop);
    let [binary, package] = made.lines().collect::<Vec<_>>()[..] else { panic!("{made}") };
    workshop.shell("rm -rf target");

    // scripts/test holds it until the timed tests are over.
    if let Ok(quiet) = fs::File::open(format!("{TOP}/target/quiet.lock")) {
        quiet.lock().unwrap();
    }
    assert_marks_slow_writes(&mut Command::new(workshop.file("git/bin/iowatch")));
    in_an_empty_root(&workshop, binary);
    from_the_package(&workshop, package);
}

fn from_git(workshop: &Workshop) {
    // A repository of the files as they are now, whether committed or not.
    workshop.shell(
        r#"name=${PWD##*/}
        trap 'rm -rf "${CARGO_HOME:-$HOME/.cargo}"/git/{db,checkouts}/"$name"-*' EXIT
        git init --quiet --bare "$name"
        git=(git --git-dir "$PWD/$name" --work-tree "$top" -c user.name=test -c user.email=)
        "${git[@]}" add --all
        "${git[@]}" commit --quiet --no-verify --no-gpg-sign --message test
        cargo install --locked $cheap --root git --git "file://$PWD/$name""#,
    );
}

/// Builds from only the crate's files, and returns the paths of the static binary and the `.deb`.
fn package_the_crate(workshop: &Workshop) -> String {
    // Those files are dated long ago, so Cargo would take the checkout's build for theirs.
    workshop.shell(
        r#"rm -rf target/*/.fingerprint/iowatch-*
        cargo package --locked --allow-dirty --no-verify --manifest-path "$top/Cargo.toml"
        tar -xf "target/package/iowatch-$version.crate"
        "iowatch-$version/scripts/package" dist $cheap
        rm -rf "iowatch-$version""#,
    )
}

fn in_an_empty_root(workshop: &Workshop, binary: &str) {
    let root = workshop.file("empty");
    workshop.shell("mkdir -p empty/{proc,sys}");
    fs::copy(binary, format!("{root}/iowatch")).unwrap();
    // The mounts are in a namespace of their own, so they end with the process.
    let script = r#"mount -t proc proc "$0/proc" && mount -t sysfs -o ro sysfs "$0/sys" &&
        exec chroot "$0" /iowatch "$@""#;
    assert_marks_slow_writes(Command::new("unshare").args(["--mount", "sh", "-c", script, &root]));
}

fn from_the_package(workshop: &Workshop, package: &str) {
    let root = workshop.file("system");
    workshop.shell("mkdir -p system/var/lib/dpkg");
    let dpkg = format!("dpkg --root {root} --log {root}.log --force-script-chrootless");
    run(&format!("{dpkg} --install {package}"));
    assert_marks_slow_writes(&mut Command::new(format!("{root}/usr/bin/iowatch")));

    let expected = [
        ("etc/default/iowatch", "IOWATCH_SLOW"),
        ("usr/lib/systemd/system/iowatch.service", "ExecStart=/usr/bin/iowatch"),
        ("usr/share/man/man1/iowatch.1.gz", r"\-\-textfile"),
        ("usr/share/man/man1/iowatch-completions.1.gz", "SHELL"),
        ("usr/share/bash-completion/completions/iowatch", "--textfile"),
        ("usr/share/zsh/vendor-completions/_iowatch", "--textfile"),
        ("usr/share/fish/vendor_completions.d/iowatch.fish", "textfile"),
        ("usr/share/iowatch/alerts.yml", "IowatchSlowRequests"),
        ("usr/share/iowatch/dashboard.json", "heatmap"),
        ("usr/share/doc/iowatch/copyright", "MIT"),
    ];
    for (file, text) in expected {
        assert!(run(&format!("zcat --force {root}/{file}")).contains(text), "{text} in {file}");
    }
    run(&format!("{dpkg} --purge iowatch"));
    assert_eq!(
        run(&format!("find {root} -path *iowatch* -type f -not -path */var/lib/dpkg/*")),
        ""
    );
}
