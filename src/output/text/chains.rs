//! A chain in words: a line for what each thread in it waited for.

use super::line::{INDENT, Line, Page, Tone};
use super::words::{percentage, purpose, task, thread};
use crate::model::{CallKind, Cause, Chain, Culprit, Link, Name, Nanos, Note, Root, percent};

/// A process that had less of the disk or the CPU than this is not named as being in the way.
const LEAST_BLAME_PERCENT: f64 = 10.0;
const CULPRITS: usize = 3;

/// `fsync(/data/orders.db)`.
pub fn call(call: CallKind, file: Option<&str>) -> String {
    match (call, file) {
        (CallKind::Other, _) => "a system call".into(),
        (CallKind::PageFault, None) => "page fault".into(),
        (CallKind::PageFault, Some(file)) => format!("page fault in {file}"),
        (call, None) => call.to_string(),
        (call, Some(file)) => format!("{call}({file})"),
    }
}

pub fn write(page: &mut Page, chain: &Chain) {
    write_links(page, chain);
    if let Some(Link { culprits, served_ns: Some(served), .. }) = chain.links.last() {
        behind(page, culprits, *served);
    }
}

/// Without the culprits on a disk.
pub fn write_links(page: &mut Page, chain: &Chain) {
    for phrases in lines(chain) {
        // Wrapped lines are indented further, so that the start of each link stands out.
        let mut lines = Page::new(page.width.saturating_sub(2));
        // A cgroup's limits can be a long list.
        lines.flow(INDENT, ", ", phrases.iter().flat_map(|it| it.split(", ")));
        for (index, line) in lines.lines.into_iter().enumerate() {
            page.line(Line::spaces(if index > 0 { 2 } else { 0 }) + line);
        }
    }
}

/// All on one line, without the culprits on a disk.
pub fn sentence(chain: &Chain) -> String {
    Vec::from_iter(lines(chain).into_iter().map(|phrases| phrases.join(", "))).join("; ")
}

/// What the link at `index` waited for, up to the name of the next.
pub fn link(chain: &Chain, index: usize) -> String {
    waited_for(&chain.links[index], chain.links.get(index + 1)).join(", ")
}

/// Where a chain ends, in a few words that are the same for all chains that end there.
pub fn root(chain: &Chain) -> String {
    let Some(last) = chain.links.last() else { return String::new() };
    let Note { function, mount, limit, address, .. } = &last.note;
    let cgroup = &last.cgroup_label;
    let comm = last.who.comm.as_deref().unwrap_or("(unknown)");
    let (label, place) = (last.cause.row().label, mount.as_ref().or(last.device.as_ref()));
    let rival = last.rivals.first().map(|first| {
        let had = last.rivals.iter().filter(|it| it.comm == first.comm).map(|it| it.cpu_ns);
        (&first.comm, had.sum::<Nanos>())
    });
    match (chain.root, place, cgroup) {
        (Root::Device, Some(device), _) => {
            device_root(device, &last.culprits, last.served_ns.unwrap_or(0))
        }
        (Root::Limit, _, Some(cgroup)) => {
            format!("{} of {cgroup}", limit.as_deref().unwrap_or("a limit"))
        }
        (Root::Frozen, Some(place), _) => format!("{place}, which is frozen"),
        (Root::Stopped, _, Some(cgroup)) => format!("{cgroup}, which is frozen"),
        (Root::Stopped, ..) => format!("{comm}, which is stopped"),
        (Root::Reader | Root::Peer, ..) if address.is_some() => {
            format!("the other end at {}", address.as_deref().unwrap_or_default())
        }
        (Root::Remote, Some(mount), _) => format!("the mount {mount}"),
        (Root::Cpu, ..) => match rival.filter(|it| it.1 >= last.ns / 2) {
            Some((comm, _)) => format!("the CPU, behind {comm}"),
            None => "the CPU".into(),
        },
        (Root::Running, ..) => format!("{comm}, which was running"),
        (Root::Idle, ..) => format!("{comm}, which was asleep"),
        (Root::Cycle, ..) => "a cycle of waits".into(),
        (Root::TooDeep, ..) => "a chain too long to follow".into(),
        _ => match (last.holder.as_ref().and_then(|it| it.comm.as_ref()), function) {
            (Some(holder), _) => format!("a lock held by {holder}"),
            (_, Some(function)) => format!("blocked in {function}"),
            _ if last.cause.is_stall() => label.into(),
            _ => "not known".into(),
        },
    }
}

/// A device, with whoever else had most of its time.
pub fn device_root(device: &str, culprits: &[Culprit], served: Nanos) -> String {
    match culprits.first().filter(|it| it.device_ns > served / 2).and_then(|it| it.comm.as_ref()) {
        Some(comm) => format!("{device}, behind {comm}"),
        None => device.into(),
    }
}

/// Names the processes that had enough of a device's time. False if none had.
pub fn behind(page: &mut Page, culprits: &[Culprit], served: Nanos) -> bool {
    let share = |culprit: &Culprit| percent(culprit.device_ns, served);
    let in_the_way = culprits.iter().filter(|it| share(it) >= Some(LEAST_BLAME_PERCENT));
    let before = page.lines.len();
    for culprit in in_the_way.take(CULPRITS) {
        let more = (culprit.processes > 1).then(|| format!(" and {} more", culprit.processes - 1));
        let who = Tone::Strong.of(task(culprit.comm.as_ref(), culprit.pid, culprit.exited))
            + more.unwrap_or_default()
            + within(&culprit.service);
        let what = purpose(culprit.origin, culprit.file.as_deref()).map(Line::from);
        let share = format!("{} of the device's time", percentage(share(culprit)));
        let phrases = [Some(who), what, Some(share.into())];
        page.flow(format!("{INDENT}behind: "), ", ", phrases.into_iter().flatten());
    }
    page.lines.len() > before
}

fn within(service: &Option<Name>) -> String {
    service.as_ref().map(|service| format!(" in {service}")).unwrap_or_default()
}

fn lines(chain: &Chain) -> Vec<Vec<String>> {
    let mut lines = Vec::new();
    for (index, link) in chain.links.iter().enumerate() {
        let next = chain.links.get(index + 1);
        let mut phrases = waited_for(link, next);
        phrases.extend(next.map(doing));
        lines.extend((!phrases.is_empty()).then_some(phrases));
    }
    let last = chain.links.last().map(|link| link.cause);
    lines.extend(match chain.root {
        Root::Cycle => Some(vec!["which is waiting in this chain too: a cycle".into()]),
        Root::TooDeep => Some(vec!["and so on; the chain is cut here".into()]),
        Root::Unknown if matches!(last, Some(Cause::Thread | Cause::Idle)) => {
            Some(vec!["what that thread waited for is not known".into()])
        }
        _ => None,
    });
    lines
}

fn doing(link: &Link) -> String {
    match (link.cause, link.call.map(|it| call(it, link.file.as_deref()))) {
        (Cause::Running, _) => "which was running".into(),
        (Cause::Idle, Some(call)) => format!("which was asleep in {call}"),
        (_, Some(call)) => format!("which was in {call}"),
        (Cause::Idle, None) => "which was asleep".into(),
        (_, None) => "which was".into(),
    }
}

/// What a link waited for, up to the name of the `next`.
fn waited_for(link: &Link, next: Option<&Link>) -> Vec<String> {
    let Note { function, lock, mount, filesystem, limit, address, signal, .. } = &link.note;
    let cgroup = &link.cgroup_label;
    let with = |before: &str, name: &Option<_>| name.as_ref().map(|name| format!("{before}{name}"));
    let (device, label) = (link.device.as_deref(), link.cause.row().label);
    let next = next.map(|next| thread(&next.who));
    let limited = match (cgroup, limit) {
        (Some(cgroup), Some(limit)) => Some(format!("{cgroup} has {limit}")),
        _ => with("in ", cgroup).or(with("", limit)),
    };
    let phrases = match link.cause {
        Cause::Running | Cause::Idle if next.is_none() => vec![],
        Cause::Thread | Cause::Idle | Cause::Running => {
            vec![Some(next.map_or(label.into(), |next| format!("waiting for {next}")))]
        }
        Cause::Lock => {
            let of = link
                .file
                .as_ref()
                .filter(|_| function.is_none() || lock.as_deref() == Some("inode"));
            let what = match (lock.as_deref(), of) {
                (Some("inode"), Some(file)) => format!("waiting for the inode lock of {file}"),
                (Some("flock" | "fcntl"), _) => {
                    format!("waiting for a file lock{}", with(" at ", address).unwrap_or_default())
                }
                (Some("futex"), _) => "waiting for a mutex".into(),
                (Some(kind @ ("inode" | "address space")), _) => {
                    format!("waiting for the {kind} lock")
                }
                (Some(kind), _) => {
                    format!("waiting for a {kind}{}", with(" in ", function).unwrap_or_default())
                }
                (None, _) => label.into(),
            };
            vec![
                Some(what),
                next.or(link.holder.as_ref().map(thread)).map(|it| format!("held by {it}")),
            ]
        }
        Cause::Other => {
            vec![
                with("blocked in ", function).or(Some(label.into())),
                next.map(|it| format!("for {it}")),
            ]
        }
        Cause::Stopped => vec![Some(match (cgroup, signal, link.sender.as_ref().map(thread)) {
            (Some(cgroup), ..) => format!("frozen with its cgroup {cgroup}"),
            (_, Some(signal), Some(sender)) => format!("stopped by {signal} from {sender}"),
            (_, Some(signal), None) => format!("stopped by {signal}"),
            (_, None, Some(debugger)) => format!("stopped by the debugger {debugger}"),
            (_, None, None) => label.into(),
        })],
        Cause::Backpressure => {
            let reader = next.or(link.reader.as_ref().map(thread));
            vec![
                with("waiting to send to ", address).or(Some("waiting to write".into())),
                reader.map(|reader| format!("to be read by {reader}")),
            ]
        }
        Cause::Peer => {
            let server =
                next.or(link.peer.as_ref().map(thread)).map(|server| format!(" from {server}"));
            vec![Some(format!(
                "{label}{}{}",
                with(" at ", address).unwrap_or_default(),
                server.unwrap_or_default()
            ))]
        }
        Cause::Frozen => vec![Some(match (mount, device) {
            (Some(mount), _) => format!("waiting for {mount}, which is frozen"),
            (None, Some(device)) => format!("waiting for {device}, which is frozen or suspended"),
            (None, None) => label.into(),
        })],
        Cause::RemoteFs => {
            let what = with("waiting for ", mount).unwrap_or(label.into());
            let kind = with(" (", filesystem).map(|it| it + ")").unwrap_or_default();
            vec![
                Some(what + &kind),
                link.daemon
                    .as_ref()
                    .map(thread)
                    .or(with("", address))
                    .or(next)
                    .map(|it| format!("served by {it}")),
            ]
        }
        Cause::Swap => vec![
            Some(format!("{label}{}", with(" on ", &link.device).unwrap_or_default())),
            limited,
        ],
        Cause::Memory => {
            vec![
                Some(label.into()),
                with("reading back ", &link.file).filter(|_| device.is_some()),
                limited,
            ]
        }
        Cause::Dirty if limited.is_some() => vec![Some(label.into()), limited],
        Cause::IoLimit | Cause::CpuLimit => vec![Some(label.into()), limited],
        Cause::CpuQueue => {
            let programs =
                link.rivals.chunk_by(|a, b| (&a.comm, &a.cgroup) == (&b.comm, &b.cgroup));
            let rivals = programs.take(CULPRITS).map(|program| {
                let (rival, had) = (&program[0], program.iter().map(|it| it.cpu_ns).sum());
                let share = percent(had, link.ns).filter(|&it| it >= LEAST_BLAME_PERCENT)?;
                let more = if program.len() > 1 { " and others of that name" } else { "" };
                let who = task(Some(&rival.comm), rival.pid, rival.exited)
                    + more
                    + &within(&rival.service);
                Some(format!("behind {who} ({})", percentage(Some(share.min(100.0)))))
            });
            [Some(label.into())].into_iter().chain(rivals).collect()
        }
        Cause::Disk | Cause::Async if device.is_some() => vec![with("waiting for ", &link.device)],
        _ => vec![Some(format!("{label}{}", with(" on ", &link.device).unwrap_or_default()))],
    };
    phrases.into_iter().flatten().collect()
}
