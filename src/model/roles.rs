//! The roles that servers announce in their process titles.
//!
//! The rest of a title is free text, which can hold a password or a query. So only the strings of
//! this table are ever kept or shown.

/// Each is a program and a role.
const ROLES: [&str; 23] = [
    "postgres: archiver",
    "postgres: autovacuum launcher",
    "postgres: autovacuum worker",
    "postgres: background writer",
    "postgres: checkpointer",
    "postgres: io worker",
    "postgres: logger",
    "postgres: logical replication",
    "postgres: parallel worker",
    "postgres: startup",
    "postgres: stats collector",
    "postgres: walreceiver",
    "postgres: walsender",
    "postgres: walsummarizer",
    "postgres: walwriter",
    "nginx: cache loader",
    "nginx: cache manager",
    "nginx: master",
    "nginx: worker",
    "php-fpm: master",
    "php-fpm: pool",
    "gunicorn: master",
    "gunicorn: worker",
];

pub fn role_in(title: &str) -> Option<&'static str> {
    let (program, rest) = title.split_once(": ")?;
    // PostgreSQL may put its cluster's name first: `postgres: 15/main: checkpointer`.
    let rest = rest
        .split_once(": ")
        .filter(|(name, _)| !name.contains(' '))
        .map_or(rest, |(_, role)| role);
    // A client's backend is `postgres: USER DATABASE HOST`, and a user can be named like a role.
    let is_host = |word: &str| word == "[local]" || word.ends_with(')');
    if program == "postgres" && !rest.starts_with("walsender ") && rest.split(' ').any(is_host) {
        return None;
    }
    ROLES.into_iter().find(|known| {
        let role = known.strip_prefix(program).and_then(|role| role.strip_prefix(": "));
        let after = role.and_then(|role| rest.strip_prefix(role));
        after.is_some_and(|after| after.is_empty() || after.starts_with(' '))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_gives_a_known_role_or_nothing() {
        for (title, role) in [
            ("postgres: checkpointer ", Some("postgres: checkpointer")),
            ("postgres: 15/main: autovacuum worker payroll", Some("postgres: autovacuum worker")),
            ("postgres: walsender rep 10.0.0.2(41822) streaming", Some("postgres: walsender")),
            ("nginx: worker process", Some("nginx: worker")),
            ("nginx: master process nginx -g secret", Some("nginx: master")),
            ("postgres: app db [local] ALTER ROLE a PASSWORD 'x'", None),
            ("postgres: archiver db 10.0.0.2(41822) idle", None),
            ("postgres: app db [local] SELECT 'a: checkpointer'", None),
            ("nginx: workers", None),
            ("npm run deploy admin hunter2", None),
            ("sshd: alice@pts/0", None),
            ("", None),
        ] {
            assert_eq!(role_in(title), role, "{title}");
        }
        // A recording holds roles, and its reader passes them through here again.
        assert_eq!(ROLES.map(role_in), ROLES.map(Some));
    }
}
