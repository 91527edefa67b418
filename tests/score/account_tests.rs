//! The truth that follows from made-up rounds. The score's own program has no harness for tests.

// Only part of each is tested here.
#![allow(dead_code)]

mod account;
#[path = "../../src/analysis/simulator/grade.rs"]
mod grade;

use account::{Account, Cure, Effect, Span};
use serde_json::json;

/// Rounds of these lengths from time zero, where 1 s is usual. A negative one fails.
fn account(lengths: &[f64], troubled: Span, failures: &[f64]) -> Account {
    let rounds = lengths.iter().scan(0.0, |end, length| {
        *end += length.abs();
        Some(json!([*end - length.abs(), *end, *length < 0.0]))
    });
    let root = json!({
        "kinds": [], "culprit": "", "involved": [], "pids": [], "is_io": true, "may_be_steady": false,
    });
    let account = json!({
        "staged": { "scope": "", "victims": [], "root": root },
        "usual": 1.0, "troubled": [troubled], "rounds": Vec::from_iter(rounds), "failures": failures,
    });
    serde_json::from_value(account).unwrap()
}

fn truth(lengths: &[f64], troubled: Span, failures: &[f64], run: Span) -> String {
    match account(lengths, troubled, failures).outcome(&run).map(|it| it.truth.root) {
        Err(_) => "spoilt".into(),
        Ok(None) => "healthy".into(),
        Ok(Some(root)) => {
            root.held_ns.map_or("failed".into(), |ns| format!("{:.1}", ns as f64 / 1e9))
        }
    }
}

#[test]
fn the_time_held_is_what_troubled_rounds_took_beyond_the_usual_within_the_run() {
    let rounds = [1.0, 5.0, 5.0, 1.0];
    assert_eq!(truth(&rounds, 1.0..11.0, &[], 0.0..12.0), "8.0");
    assert_eq!(truth(&rounds, 1.0..11.0, &[], 3.5..11.0), "6.0");
    // The second long round is the trouble's backlog.
    assert_eq!(truth(&rounds, 1.0..5.0, &[], 0.0..12.0), "8.0");
    assert_eq!(truth(&rounds, 1.0..11.0, &[], 11.0..12.0), "healthy");
}

#[test]
fn a_trouble_that_does_not_bite_leaves_the_trial_healthy() {
    assert_eq!(truth(&[1.0, 1.4, 1.4, 1.0], 1.1..3.7, &[], 0.0..9.0), "healthy");
    assert_eq!(truth(&[1.0, 1.5, 1.5, 1.0], 1.1..3.7, &[], 0.0..9.0), "1.0");
}

#[test]
fn a_delay_or_a_failure_that_was_not_staged_spoils_the_trial() {
    assert_eq!(truth(&[1.0, 1.0, 2.0], 0.0..1.0, &[], 0.0..9.0), "spoilt");
    assert_eq!(truth(&[4.0, 1.0, 2.0], 0.0..4.0, &[], 0.0..9.0), "spoilt");
    assert_eq!(truth(&[6.0, 1.0, 2.0], 0.0..6.0, &[], 0.0..9.0), "5.0");
    assert_eq!(truth(&[1.0, -1.0], 1.0..2.0, &[1.5], 0.0..2.0), "failed");
    assert_eq!(truth(&[1.0, -1.0], 1.0..2.0, &[], 0.0..2.0), "spoilt");
    assert_eq!(truth(&[-1.0, -1.0], 0.0..2.0, &[0.5], 1.0..2.0), "spoilt");
    assert_eq!(truth(&[1.0, 1.0], 1.0..2.0, &[1.5], 0.0..2.0), "spoilt");
}

#[test]
fn a_remedy_cures_if_half_of_the_lost_rounds_come_back() {
    let effect = |per_second: [usize; 3], fault: Option<&str>| {
        let lengths =
            Vec::from_iter(per_second.into_iter().flat_map(|it| vec![1.0 / it as f64; it]));
        let cure = Cure {
            commands: vec![],
            spans: [0.0..1.0, 1.0..2.0, 2.0..3.0],
            fault: fault.map(Into::into),
        };
        cure.effect(&account(&lengths, 0.0..0.0, &[]).rounds).0
    };
    assert_eq!(effect([20, 4, 13], None), Effect::Cured);
    assert_eq!(effect([20, 4, 11], None), Effect::Weak);
    assert_eq!(effect([20, 4, 2], None), Effect::Worse);
    assert_eq!(effect([20, 16, 17], None), Effect::Untried);
    assert_eq!(effect([20, 16, 8], None), Effect::Worse);
    assert_eq!(effect([20, 4, 20], Some("a line failed")), Effect::Faulty);
}
