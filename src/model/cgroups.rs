//! Reads the names of units, containers and users from a cgroup's path.

const UNIT_KINDS: [&str; 5] = [".service", ".scope", ".mount", ".socket", ".swap"];
const CONTAINER_ID_DIGITS: usize = 64;
pub const SHORT_ID_DIGITS: usize = 12;

/// The innermost systemd unit, not counting slices.
pub fn unit(path: &str) -> Option<&str> {
    path.rsplit('/').find(|part| UNIT_KINDS.iter().any(|kind| part.ends_with(kind)))
}

/// The short id of a Docker, containerd, CRI-O or Podman container, or the name of an LXC one.
pub fn container(path: &str) -> Option<&str> {
    path.rsplit('/').find_map(|part| {
        id_in(part).map(|id| &id[..SHORT_ID_DIGITS]).or(part.strip_prefix("lxc.payload."))
    })
}

fn id_in(part: &str) -> Option<&str> {
    let id = part.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
    (id.len() == CONTAINER_ID_DIGITS && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then_some(id)
}

/// The cgroup of the container that a path lies in.
pub fn of_container(path: &str) -> Option<&str> {
    container(path).and_then(|_| service(path))
}

/// The full id of the container that a path lies in.
pub fn container_id(path: &str) -> Option<&str> {
    id_in(of_container(path)?.rsplit('/').next()?)
}

/// The user whose slice a path lies in.
pub fn user(path: &str) -> Option<u32> {
    path.strip_prefix("/user.slice/user-")?.split_once(".slice/")?.0.parse().ok()
}

/// Whether `word` is the name of a cgroup's `service`, its `namespace/pod`, or its container's id.
pub fn is_called(path: &str, service: Option<&str>, word: &str) -> bool {
    let pod = service.and_then(|name| Some(name.rsplit_once('/')?.0));
    let is_id = |id: &str| word.len() >= SHORT_ID_DIGITS && id.starts_with(word);
    service == Some(word) || pod == Some(word) || container_id(path).is_some_and(is_id)
}

/// Whether a value of `--cgroup` selects a cgroup. One with no leading slash may also be a name.
pub fn is_selected(path: &str, service: Option<&str>, value: &str) -> bool {
    let rest =
        path.strip_prefix('/').and_then(|relative| relative.strip_prefix(value.trim_matches('/')));
    let is_under =
        rest.is_some_and(|rest| value == "/" || rest.is_empty() || rest.starts_with('/'));
    // As with systemctl, ".service" may be left out.
    let is_named = |part: &str| {
        part == value && unit(value) == Some(value) || part.strip_suffix(".service") == Some(value)
    };
    let is_unit = || path.split('/').any(is_named);
    is_under || !value.starts_with('/') && (is_called(path, service, value) || is_unit())
}

/// The cgroup of the service that a path lies in: its container's, its unit's, or else the path
/// itself. `None` for the root cgroup and for a login session, whose processes are unrelated.
pub fn service(path: &str) -> Option<&str> {
    let name = container(path).or(unit(path));
    let end =
        name.and_then(|name| path.rfind(name)).and_then(|at| Some(at + path[at..].find('/')?));
    let is_login = container(path).is_none()
        && unit(path).is_some_and(|unit| unit.ends_with(".scope") && !unit.starts_with("run-"))
        && (path.starts_with("/user.slice") || path == "/init.scope");
    (path != "/" && !is_login).then(|| &path[..end.unwrap_or(path.len())])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_and_containers_are_read_from_paths() {
        let id = "0123456789abcdef".repeat(4);
        let short = Some("0123456789ab");
        assert_eq!(
            unit("/system.slice/postgresql@15-main.service/workers"),
            Some("postgresql@15-main.service")
        );
        assert_eq!(unit("/user.slice"), None);
        assert_eq!(container(&format!("/system.slice/docker-{id}.scope")), short);
        assert_eq!(container(&format!("/kubepods/burstable/pod12-34/{id}")), short);
        assert_eq!(container(&format!("/machine.slice/libpod-{id}.scope/container")), short);
        assert_eq!(container("/lxc.payload.web/init.scope"), Some("web"));
        assert_eq!(container("/system.slice/docker.service"), None);
    }

    #[test]
    fn a_value_selects_by_path_or_else_by_name() {
        let path = format!("/a.slice/k3s.service/{}/sub", "0123456789abcdef".repeat(4));
        let selects = |value| is_selected(&path, Some("prod/db/main"), value);
        for value in ["/", "/a.slice", "a.slice/k3s.service", "k3s.service", "prod/db/main"] {
            assert!(selects(value), "{value}");
        }
        assert!(["k3s", "prod/db", "0123456789ab", "0123456789abcdef"].into_iter().all(selects));
        for value in ["/a", "/prod/db", "/k3s.service", "prod", "main", "sub", "0123", "prod/d"] {
            assert!(!selects(value), "{value}");
        }
    }

    #[test]
    fn a_service_is_a_unit_a_container_or_a_cgroup_but_no_login() {
        let pod = format!("/machine.slice/libpod-{}.scope", "0123456789abcdef".repeat(4));
        for (path, expected) in [
            ("/system.slice/db.service/workers", Some("/system.slice/db.service")),
            (&format!("{pod}/container"), Some(&pod)),
            ("/limited", Some("/limited")),
            ("/user.slice/user-0.slice/session-3.scope", None),
            ("/", None),
        ] {
            assert_eq!(service(path), expected);
        }
    }
}
