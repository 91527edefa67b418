//! How a finding's text names its victims, culprits, devices and files.

use super::Wording;
use crate::model::units::{in_service, task};
use crate::model::{Blamed, DeviceId, Name, Victim};

/// Beyond this, not all of a folder's files may have been counted.
const MAX_FILES: usize = 1000;

/// `api/812`, `shop (api/812)`, or `db.service (postgres/812 and 7 more)`.
fn party(service: Option<&str>, comm: &str, id: Option<u32>, processes: usize) -> String {
    let first = task(comm, id);
    match (service, processes.saturating_sub(1)) {
        // This is the pseudo-owner of the service's cgroup, so the service's name is enough.
        (Some(service), _) if id.is_none() && comm.starts_with("(cgroup ") => service.into(),
        (_, 0) => in_service(service, first),
        (Some(service), more) => format!("{service} ({first} and {more} more)"),
        (None, more) => format!("{first} (and {more} more)"),
    }
}

impl Wording<'_> {
    /// Programs that were started by hand share iowatch's cgroup, whose name says nothing about
    /// them.
    fn is_started_by_hand(&self, cgroup: &Option<Name>) -> bool {
        *cgroup == self.measure.threads.own_cgroup
    }

    pub(super) fn victim(&self, victim: &Victim) -> String {
        let service =
            victim.service.as_deref().filter(|_| !self.is_started_by_hand(&victim.cgroup));
        party(service, &victim.comm, victim.pid, victim.processes)
    }

    /// The culprit, with its service unless that is the victim's.
    pub(super) fn who(&self) -> Option<String> {
        let Blamed { pid, tid, comm, cgroup, service, .. } = self.culprit;
        let (comm, paths) = (comm.as_ref()?, &self.impact.paths);
        let named = paths.by(|path| {
            path.culprit.clone().filter(|task| task.who.comm == *comm).map(|task| task.who.pid)
        });
        let neighbour = self.disk.and_then(|disk| disk.neighbour.as_ref());
        // The cgroup may be one with a limit, and not the process's own.
        let is_own_cgroup = neighbour.is_some()
            || paths.sum(|path| {
                path.culprit
                    .as_ref()
                    .is_some_and(|task| task.who.pid == *pid && task.cgroup == *cgroup)
            }) > 0;
        let is_victims =
            self.finding.victim.as_ref().is_some_and(|victim| victim.service == *service);
        let service = service
            .as_deref()
            .filter(|_| is_own_cgroup && !is_victims && !self.is_started_by_hand(cgroup));
        Some(party(
            service,
            comm,
            tid.or(*pid),
            neighbour.map_or(named.notable(), |neighbour| neighbour.processes),
        ))
    }

    pub(super) fn cgroup(&self, cgroup: &Option<Name>) -> Option<Name> {
        cgroup.as_ref().map(|cgroup| self.measure.threads.services.label(cgroup).into())
    }

    /// `sda`, `md0 (raid1)`, or `vg-pool (dm-3, thin-pool)`.
    pub(super) fn device(&self, id: Option<DeviceId>) -> String {
        let Some(state) = id.and_then(|id| self.measure.devices.get(id)) else {
            return "a device that was not seen".into();
        };
        let kind = state.layer.as_ref().map(|layer| &*layer.kind);
        let names = [state.device.mapper.as_deref(), Some(&state.device.name), kind];
        let names = Vec::from_iter(names.into_iter().flatten());
        match names[1..].join(", ") {
            none if none.is_empty() => names[0].into(),
            more => format!("{} ({more})", names[0]),
        }
    }

    /// The culprit's device, for a root other than a wait for that device's requests.
    pub(super) fn blamed_device(&self) -> Option<String> {
        self.culprit.device.as_ref()?;
        Some(self.device(self.impact.paths.by(|path| path.device).top()))
    }

    pub(super) fn victims_path(&self, path: &Name) -> Name {
        let cgroup = self.finding.victim.as_ref().and_then(|victim| victim.cgroup.as_deref());
        self.measure.threads.services.path_for(cgroup, path)
    }

    /// `/data/backup.tar`, or `/data (32 files)`.
    pub(super) fn culprits_files(&self) -> Option<Name> {
        let path = self.culprit.path.as_ref()?;
        Some(match self.culprit.files {
            None => path.clone(),
            Some(count @ ..=MAX_FILES) => format!("{path} ({count} files)").into(),
            Some(_) => format!("{path} (over {MAX_FILES} files)").into(),
        })
    }
}
