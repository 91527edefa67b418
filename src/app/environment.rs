//! Options that are set in the environment: `--slow` is `IOWATCH_SLOW`.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;

use clap::builder::{BoolishValueParser, TypedValueParser};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, Command};

use super::say;

/// Arguments and subcommands that conflict. If one side is on the command line, the other side's
/// variable is ignored.
const EXCLUSIVE: [(&str, &[&str]); 2] = [
    ("light", &["why", "exact", "stacks", "calls", "sched", "pid", "comm", "command", "record"]),
    (
        "recording",
        &[
            "duration",
            "why",
            "exact",
            "stacks",
            "calls",
            "sched",
            "counters",
            "light",
            "history",
            "history_size",
            "history_age",
        ],
    ),
];

/// The long names of the options that a run takes from the environment.
#[derive(Default)]
pub struct Variables(Vec<String>);

fn name_of(long: &str) -> String {
    format!("IOWATCH_{}", long.to_uppercase().replace('-', "_"))
}

fn is_switch(arg: &Arg) -> bool {
    matches!(arg.get_action(), ArgAction::SetTrue)
}

/// The options of `command` whose variables are neither empty nor false, with their long names.
fn set_for(command: &Command) -> impl Iterator<Item = (&Arg, &str)> {
    command.get_arguments().filter_map(move |arg| {
        let long = arg.get_long()?;
        let value = env::var_os(name_of(long)).filter(|value| !value.is_empty())?;
        let is_on = || BoolishValueParser::new().parse_ref(command, None, &value);
        (!is_switch(arg) || is_on().unwrap_or(true)).then_some((arg, long))
    })
}

impl Variables {
    /// Returns `root`, set up to read each variable that `arguments` do not override.
    pub fn apply(root: Command, arguments: &[OsString]) -> (Command, Self) {
        // Only a request for help or for the version fails here.
        let Ok(matches) = root.clone().ignore_errors(true).try_get_matches_from(arguments) else {
            return (root, Self::default());
        };
        let (name, matches) = matches.subcommand().unwrap_or(("", &matches));
        let command = root.find_subcommand(name).unwrap_or(&root);
        let is_typed = |id: &&str| matches.value_source(id) == Some(ValueSource::CommandLine);
        let typed = matches.ids().map(clap::Id::as_str).filter(is_typed);
        let typed = BTreeSet::from_iter(typed.chain([name]));
        let is_overridden = |id: &str| {
            typed.contains(id)
                || EXCLUSIVE.iter().any(|(one, others)| {
                    (typed.contains(one) && others.contains(&id))
                        || (*one == id && others.iter().any(|other| typed.contains(other)))
                })
        };
        let taken = set_for(command).filter(|(arg, _)| !is_overridden(arg.get_id().as_str()));
        let variables = Self(taken.map(|(_, long)| long.to_owned()).collect());
        warn_of_unused(&root, command);
        let read = |command: Command| command.mut_args(|arg| variables.read(arg));
        let root = if name.is_empty() { read(root) } else { root.mut_subcommand(name, read) };
        (root, variables)
    }

    fn read(&self, arg: Arg) -> Arg {
        let Some(long) = self.0.iter().find(|&long| arg.get_long() == Some(long)) else {
            return arg;
        };
        let arg = arg.env(name_of(long)).hide_env(true);
        if is_switch(&arg) { arg.value_parser(BoolishValueParser::new()) } else { arg }
    }

    /// Says which variables set the options that `message` mentions, if any did.
    pub fn sources_of(&self, message: &str) -> Option<String> {
        let words = || message.split(|c: char| !(c.is_alphanumeric() || c == '-'));
        let is_named = |long: &&String| words().any(|word| word.strip_prefix("--") == Some(long));
        let named = self.0.iter().filter(is_named);
        let sources = Vec::from_iter(named.map(|long| format!("{} sets --{long}", name_of(long))));
        (!sources.is_empty()).then(|| sources.join(", and "))
    }
}

/// Warns of each variable for an option that only other commands take.
fn warn_of_unused(root: &Command, command: &Command) {
    let takes = |command: &Command, long| command.get_arguments().any(|it| it.get_long() == long);
    // A command without options, such as `doctor`, gives no reason to expect an effect. `history`
    // is often run in the service's container, which has all of the service's variables.
    if command.get_arguments().all(|arg| arg.get_long().is_none())
        || command.get_name() == "history"
    {
        return;
    }
    let all = || [root].into_iter().chain(root.get_subcommands());
    let set = BTreeSet::from_iter(all().flat_map(set_for).map(|(_, long)| long));
    for long in set.into_iter().filter(|&long| !takes(command, Some(long))) {
        let takers =
            all().filter(|other| takes(other, Some(long))).map(|other| match other.get_name() {
                name if name == root.get_name() => format!("`{name}`"),
                name => format!("`iowatch {name}`"),
            });
        let (name, takers) = (name_of(long), Vec::from_iter(takers).join(", "));
        say(format_args!("warning: {name} has no effect here, since --{long} is for {takers}"));
    }
}
