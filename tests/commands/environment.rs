//! Options in `IOWATCH_*` variables.

use crate::common::*;

/// `variables` are `NAME=value`, without `IOWATCH_`, and separated by spaces.
fn run_with(variables: &str, options: &str) -> Ended {
    let pairs = variables.split(' ').map(|it| it.split_once('=').unwrap());
    let mut command = iowatch(&format!("--format json --duration 10ms {options}"));
    Process::spawn(command.envs(pairs.map(|(name, value)| (format!("IOWATCH_{name}"), value))))
        .wait()
}

fn start_with(variables: &str, options: &str) -> serde_json::Value {
    Run::new(run_with(variables, options)).records.remove(0)
}

#[test]
fn an_empty_or_false_variable_is_not_set() {
    let start = start_with("SLOW= PID= DEVICE= OUTPUT= WHY= CHILDREN=false LIGHT=0 SCHED=yes", "");
    let plain = start_with("NOTHING=", "--sched");
    for field in ["slow_ns", "filter", "features"] {
        assert!(!plain[field].is_null() && start[field] == plain[field], "{field}: {start}");
    }
}

#[test]
fn the_command_line_wins() {
    for (variables, options) in
        [("LIGHT=true", "--why"), ("WHY=true", "--light"), ("SLOW=nonsense", "--slow 7ms")]
    {
        let (start, plain) = (start_with(variables, options), start_with("NOTHING=", options));
        assert_eq!(
            [&start["features"], &start["slow_ns"]],
            [&plain["features"], &plain["slow_ns"]]
        );
    }
}

#[test]
fn a_refusal_names_the_variable() {
    for variables in
        ["SLOW=fast", "WHY=perhaps", "CHILDREN=true", "LIGHT=1 WHY=1", "FORMAT=xml OP=x"]
    {
        let ended = run_with(variables, "");
        let name = variables.rsplit(' ').next().unwrap().split('=').next().unwrap();
        assert_eq!(ended.status.code(), Some(2), "{ended:?}");
        assert!(ended.stderr.contains(&format!("IOWATCH_{name}")), "{ended:?}");
    }
}

#[test]
fn a_variable_of_another_command_gets_a_warning() {
    let ended = run_with("KEEP=5m", "");
    let words = ["warning: IOWATCH_KEEP", "iowatch record"];
    assert!(
        ended.status.success() && words.iter().all(|it| ended.stderr.contains(it)),
        "{ended:?}"
    );
}
