//! What else goes on during a trial. None of it should hold the program up, so none of it should be
//! the verdict. Each is bash, as in programs.rs, and runs in a cgroup of its own.

pub struct Noise {
    pub name: &'static str,
    pub script: &'static str,
}

pub const NOISES: &[Noise] = &[
    // Noise gives way to the program, so this is a rival that does no harm.
    Noise { name: "rival", script: "taskset -c $CPU sha256sum /dev/zero" },
    Noise {
        name: "second-disk",
        script: "while :; do dd if=$SECOND_DISK of=/dev/null bs=256K iflag=direct; done",
    },
    Noise { name: "standby", script: "flock leader sh -c 'flock leader true & sleep 1h'" },
    Noise { name: "log-reader", script: "timeout 1h tail -F output rounds | grep -c fatal" },
    Noise { name: "short-lived", script: "while sleep 0.02; do ls $RUN; done" },
];
