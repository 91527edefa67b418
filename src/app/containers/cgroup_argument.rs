//! Resolves a live run's `--cgroup` argument: a path, a unit or a container.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use crate::host;
use crate::model::{Services, cgroups};
use crate::output::text::words::list;

const MOST_LISTED: usize = 20;

/// Returns the filter value for an argument, and the cgroups that it selects now. A container is
/// selected by name, so that the filter still matches after the container is recreated.
pub fn resolve(argument: &str, services: &Services) -> Result<(String, Vec<String>)> {
    let is_path = argument.starts_with('/');
    if is_path && host::cgroups::exists(argument) {
        return Ok((argument.into(), vec![argument.into()]));
    }
    among(argument, &host::cgroups::all(), services)
}

/// `all` lists every cgroup. It is empty if no hierarchy is visible, and then any argument is
/// accepted.
fn among(argument: &str, all: &[String], services: &Services) -> Result<(String, Vec<String>)> {
    let containers = || all.iter().filter(|path| cgroups::of_container(path) == Some(path));
    let is_named =
        |path: &&String| cgroups::is_called(path, services.name(path).as_deref(), argument);
    let named = Vec::from_iter(containers().filter(is_named).cloned());
    let end = format!("/{}", argument.trim_start_matches('/'));
    let mut paths = Vec::from_iter(all.iter().filter(|path| path.ends_with(&end)));
    if paths.contains(&&end) {
        paths = vec![&end];
    }
    // Without systemd, a container's cgroup is named after the container's id.
    paths.retain(|path| !named.contains(path));
    if paths.is_empty() {
        // A unit that only runs the container of that name is no second choice.
        let runs_it = |unit: &String| named.iter().any(|it| it.starts_with(&format!("{unit}/")));
        let unit = format!("{end}.service");
        paths.extend(all.iter().filter(|path| path.ends_with(&unit) && !runs_it(path)));
    }
    match (&paths[..], &named[..]) {
        _ if all.is_empty() => Ok((argument.into(), named)),
        ([], [_, ..]) => Ok((argument.into(), named)),
        ([path], []) => Ok((path.to_string(), vec![path.to_string()])),
        ([path, ..], [container, ..]) => bail!(
            "{argument} could be the cgroup {path} or the container {}; give that path or that id",
            cgroups::container(container).unwrap_or_default()
        ),
        ([first, second, ..], []) => {
            bail!("{argument} could be {first} or {second}; give the whole path")
        }
        ([], []) if argument.starts_with('/') => bail!(
            "there is no cgroup {argument}; /proc/PID/cgroup shows the path of a process's cgroup"
        ),
        ([], []) => bail!(
            "there is no cgroup, unit or running container {argument}; {}",
            choices(containers(), services)
        ),
    }
}

fn choices<'a>(containers: impl Iterator<Item = &'a String>, services: &Services) -> String {
    let (mut names, mut nameless) = (BTreeSet::new(), BTreeSet::new());
    for cgroup in containers {
        let name = services.name(cgroup).unwrap_or_default();
        let is_id = cgroups::container_id(cgroup).is_some_and(|id| id.starts_with(&*name));
        if is_id { &mut nameless } else { &mut names }.insert(name);
    }
    let count = names.len() + nameless.len();
    if count == 0 {
        return "/proc/PID/cgroup shows the path of a process's cgroup".into();
    }
    let listed = names.iter().chain(&nameless).take(MOST_LISTED).map(ToString::to_string);
    let more = (count > MOST_LISTED).then(|| format!("{} more", count - MOST_LISTED));
    let why = match nameless.len() {
        0 => "",
        _ => ". An id stands where no name could be read, which takes root or CAP_DAC_READ_SEARCH",
    };
    format!("the containers are {}{why}", list(listed.chain(more), "and"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Container;

    #[test]
    fn an_argument_is_a_path_a_unit_or_a_container_but_never_two_of_them() {
        let (mut services, mut all) = (Services::default(), Vec::new());
        let names = [Some("shop"), Some("prod/db/main"), Some("prod/db/logs"), Some("jobs"), None];
        for (digit, name) in ["a", "b", "c", "d", "e"].into_iter().zip(names) {
            let (cgroup, name) = (format!("/docker/{}", digit.repeat(64)), name.map(Into::into));
            services.define(&Container { cgroup: (&*cgroup).into(), name, volumes: vec![] }.into());
            all.push(cgroup);
        }
        all.extend(["/jobs", "/a/db.service", "/a/x", "/b/x", "/a", "/b/a"].map(String::from));
        let with_unit = [&all[..], &["/a/shop.service".into()]].concat();
        let error = among("shop", &with_unit, &services).unwrap_err().to_string();
        assert!(error.contains("the cgroup /a/shop.service or the container"), "{error}");
        let whole_id = "e".repeat(64);
        for (argument, value, count) in [
            ("shop", "shop", 1),
            ("prod/db", "prod/db", 2),
            ("prod/db/logs", "prod/db/logs", 1),
            ("aaaaaaaaaaaa", "aaaaaaaaaaaa", 1),
            (&whole_id, &whole_id, 1),
            ("db.service", "/a/db.service", 1),
            ("db", "/a/db.service", 1),
            ("/db.service", "/a/db.service", 1),
            ("a", "/a", 1),
        ] {
            let (found, cgroups) = among(argument, &all, &services).unwrap();
            assert_eq!((&*found, cgroups.len()), (value, count));
        }
        for (argument, words) in [
            ("jobs", "the cgroup /jobs or the container dddddddddddd"),
            ("x", "/a/x or /b/x"),
            ("/shop", "there is no cgroup /shop"),
            ("prod", "are jobs, prod/db/logs, prod/db/main, shop and eeeeeeeeeeee. An id"),
            ("aaaa", "no cgroup, unit or running container aaaa"),
        ] {
            let error = among(argument, &all, &services).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
