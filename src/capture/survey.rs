//! Runs the surveys, and queues what they find as notices: the state that no event reports.

use anyhow::Result;

use super::notices::Notice;
use super::{Capture, decode, wire};
use crate::host::devices::Block;
use crate::model::{Feature, Nanos};

impl Capture {
    /// Finds the CPUs' states, the requests on devices, and the tasks that wait or run.
    pub(super) fn survey(&mut self, first: bool) -> Result<()> {
        let began = self.clock.now();
        self.survey_cpus();
        if first {
            self.programs.survey_mutexes();
        }
        let listed = self.programs.survey_tasks(|| _ = self.shared.fetch(self.clock.now()))?;
        let busy =
            |disk: &&Block| disk.has_requests() && !(disk.has_statistics() && disk.is_idle());
        let found: Vec<_> = Block::disks()
            .iter()
            .filter(busy)
            .flat_map(|disk| self.programs.survey_requests(disk))
            .collect();
        if first {
            let listed_at = self.clock.now();
            self.retry(|this| this.fetch_names() >= listed_at);
        }
        // What the first survey finds to be older than the run counts from its very start.
        let (start, mut notices) = (self.decoder.time(0), self.shared.queue());
        if first {
            // At once, so that processes can be looked up before the first pump.
            self.decoder.take_task_list(&listed, &mut |_, _| {});
            notices.bring_names_forward(start);
        } else {
            notices.push(began, Notice::TaskList(listed.clone()));
        }
        for task in listed.iter().filter(|task| decode::is_active(task)) {
            notices.push(
                if first && task.wait_unseen != 0 { start } else { task.header.time },
                Notice::Task(*task),
            );
        }
        for request in found {
            let request = request.as_at(start).filter(|_| first).unwrap_or(request);
            notices.push(request.time, Notice::Found(request));
        }
        if self.programs.has(Feature::Processes) {
            notices.push(self.clock.now(), Notice::TaskListEnd { began, listed });
        }
        Ok(())
    }

    pub(super) fn survey_cpus(&self) {
        self.hotplug.cpus.iter().for_each(|&cpu| self.programs.survey_cpu(cpu));
    }

    /// Looks for the requests and the blocked writers that are older than the time `before`. The
    /// notices may need names that the search itself has sent.
    pub(super) fn survey_sockets(&mut self, before: Nanos) -> Vec<Notice> {
        let Self { replies, peer_owners, programs, decoder, clock, .. } = self;
        let open = replies.as_ref().map(|replies| replies.unanswered(programs, before));
        let full = Vec::from_iter(decoder.full_since(before));
        let unread = open
            .iter()
            .flatten()
            .filter(|connection| connection.reader == 0)
            .map(|connection| connection.owner_key);
        let owners = peer_owners.find(unread.chain(full.iter().copied()), programs, *clock);
        let sole = |key| {
            owners.get(&key).filter(|owner| owner.is_shared == 0).map(|owner| (key, owner.tgid))
        };
        let owned = |connection: wire::connection| {
            (connection, owners.get(&connection.owner_key).map_or(0, |owner| owner.tgid))
        };
        let readers = Some(Vec::from_iter(full.into_iter().filter_map(sole)));
        let readers = readers.filter(|readers| !readers.is_empty()).map(Notice::Readers);
        let open = open.map(|open| Notice::Unanswered(open.into_iter().map(owned).collect()));
        open.into_iter().chain(readers).collect()
    }

    /// Checks that old requests are really still open, since a skipped program run can hide an end.
    pub(super) fn check_presence(&mut self, all: bool) {
        for check in self.decoder.presence_checks(all) {
            let absent = match check.bio_disk.as_deref().map(Block::new) {
                Some(disk) => self.losses.any_skipped() && disk.has_statistics() && disk.is_idle(),
                None => self.programs.is_absent(check.address, check.on_device),
            };
            if absent {
                let notice = Notice::Absent { address: check.address, since: check.since };
                self.shared.queue().push(self.clock.now(), notice);
            }
        }
    }
}
