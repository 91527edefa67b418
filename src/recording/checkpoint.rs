//! Builds the state section of each batch, so that a reader can start in the middle of a recording.
//!
//! Such a reader needs the requests and waits that are open at that point, which the tracker knows,
//! and the definitions of devices, threads, files and so on. A checkpoint repeats every definition.
//! Any other batch repeats only the definitions that it uses.

use std::hash::Hash;
use std::mem::discriminant;

use rustc_hash::FxHashMap;

use crate::model::{
    DeviceId, Event, FileId, NOTES, Name, Nanos, NoteId, Reply, Request, ThreadId, cgroups,
};
use crate::track::Tracker;

struct Definition {
    event: Event,
    /// Later events that amend the definition, the latest of each kind: a device's stacking and
    /// removal, and a thread's site, title and exit.
    later: Vec<Event>,
    /// The latest batch that already contains this definition.
    batch: u64,
}

pub struct Checkpointer {
    tracker: Tracker,
    devices: FxHashMap<DeviceId, Definition>,
    threads: FxHashMap<ThreadId, Definition>,
    files: FxHashMap<FileId, Definition>,
    /// By their cgroups.
    containers: FxHashMap<Name, Definition>,
    /// By their ids modulo [`NOTES`].
    notes: FxHashMap<u32, Definition>,
    /// The settings of each cgroup that is still there.
    cgroups: FxHashMap<Name, Definition>,
    batch: u64,
    /// The earlier definitions that the current batch uses, as they were at its start.
    used: Vec<Event>,
}

impl Checkpointer {
    pub fn new(sched: bool) -> Self {
        let (devices, threads, files, containers, notes, cgroups, used) = Default::default();
        Self {
            tracker: Tracker::new(sched),
            devices,
            threads,
            files,
            containers,
            notes,
            cgroups,
            batch: 0,
            used,
        }
    }

    /// Starts a batch, and returns what is open at `now`.
    pub fn begin(&mut self, now: Nanos) -> Vec<Event> {
        self.batch += 1;
        let open = self.tracker.as_events(now);
        open.iter().for_each(|event| self.note_uses(event));
        open
    }

    /// Makes the batch that just began a checkpoint.
    pub fn make_checkpoint(&mut self) {
        sorted_keys(&self.devices).into_iter().for_each(|id| self.use_device(id));
        sorted_keys(&self.containers).iter().for_each(|cgroup| self.use_container(cgroup));
        sorted_keys(&self.threads).into_iter().for_each(|id| self.use_thread(id));
        sorted_keys(&self.files).into_iter().for_each(|id| self.use_file(id));
        sorted_keys(&self.notes).into_iter().for_each(|id| self.use_note(NoteId(id)));
        sorted_keys(&self.cgroups).iter().for_each(|path| self.use_cgroup(path));
        self.used.extend(self.tracker.placement_as_events());
    }

    pub fn definitions(&self) -> usize {
        self.devices.len()
            + self.threads.len()
            + self.files.len()
            + self.containers.len()
            + self.notes.len()
            + self.cgroups.len()
    }

    /// Ends a batch, and returns the earlier definitions that it used.
    pub fn end(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.used)
    }

    pub fn event(&mut self, at: Nanos, event: &Event) {
        self.note_uses(event);
        self.tracker.event(at, event);
        let batch = self.batch;
        match *event {
            Event::Device(ref device) => define(&mut self.devices, device.id, event, batch),
            Event::Thread(ref thread) => define(&mut self.threads, thread.id, event, batch),
            Event::File(ref file) => define(&mut self.files, file.id, event, batch),
            Event::Container(ref container) if container.is_blank() => {
                drop(self.containers.remove(&container.cgroup))
            }
            Event::Container(ref container) => {
                define(&mut self.containers, container.cgroup.clone(), event, batch)
            }
            Event::Note(id, _) => define(&mut self.notes, id.0 % NOTES, event, batch),
            Event::Settings(ref settings) if settings.files.is_none() => {
                drop(self.cgroups.remove(&settings.path))
            }
            Event::Settings(ref settings) => {
                define(&mut self.cgroups, settings.path.clone(), event, batch)
            }
            Event::DeviceGone(id) | Event::Stacking(id, _) => {
                amend(self.devices.get_mut(&id), event)
            }
            Event::ThreadExit(id) | Event::Site(id, _) | Event::Title(id, _) => {
                amend(self.threads.get_mut(&id), event)
            }
            Event::ForgetThread(id) => drop(self.threads.remove(&id)),
            Event::ForgetFile(id) => drop(self.files.remove(&id)),
            _ => {}
        }
    }

    #[inline(always)]
    fn note_uses(&mut self, event: &Event) {
        match *event {
            Event::Device(ref device) => {
                device.disk.iter().chain(&device.below).for_each(|&id| self.use_device(id));
            }
            Event::File(ref file) => file.device.into_iter().for_each(|id| self.use_device(id)),
            // Repeat the thread's earlier definition too, or a reader would lack its site and
            // title.
            Event::Thread(ref thread) => {
                self.use_thread(thread.id);
                thread.cgroup.iter().for_each(|cgroup| self.use_container(cgroup));
                thread.cgroup.iter().for_each(|path| self.use_cgroup(path));
            }
            Event::Scheduling(ref thread) => {
                thread.cgroup.iter().for_each(|path| self.use_cgroup(path))
            }
            Event::DeviceGone(device) | Event::Stacking(device, _) => self.use_device(device),
            Event::Queued(Request { device, via, owner, flusher, file, .. }) => {
                via.into_iter().chain([device]).for_each(|id| self.use_device(id));
                owner.into_iter().chain(flusher).for_each(|id| self.use_thread(id));
                file.into_iter().for_each(|id| self.use_file(id));
            }
            Event::Sums(ref sums) => {
                self.use_device(sums.device);
                sums.owner.into_iter().for_each(|id| self.use_thread(id));
                if let Some(requests) = &sums.by_thread {
                    requests.via.into_iter().for_each(|id| self.use_device(id));
                    requests.file.into_iter().for_each(|id| self.use_file(id));
                }
            }
            Event::Shared { ref shares, .. } => {
                for share in shares.iter() {
                    share.owner.into_iter().chain(share.flusher).for_each(|id| self.use_thread(id));
                    share.file.into_iter().for_each(|id| self.use_file(id));
                }
            }
            Event::Call(call) => {
                self.use_thread(call.thread);
                call.file.into_iter().chain(call.source).for_each(|id| self.use_file(id));
            }
            Event::Note(_, ref note) => {
                note.device.into_iter().for_each(|id| self.use_device(id));
                note.cgroup.iter().for_each(|cgroup| self.use_container(cgroup));
            }
            Event::Site(thread, site) => {
                [thread].into_iter().chain(site.holder).for_each(|id| self.use_thread(id));
                site.file.into_iter().chain(site.subject).for_each(|id| self.use_file(id));
                site.note.into_iter().for_each(|id| self.use_note(id));
            }
            Event::Held(thread, hold) => {
                self.use_thread(thread);
                hold.and_then(|hold| hold.note).into_iter().for_each(|id| self.use_note(id));
            }
            Event::Reply(ref reply) => self.use_names_of(reply),
            Event::Unanswered(ref open) => {
                open.iter().for_each(|(reply, _)| self.use_names_of(reply))
            }
            Event::SummedThread(ref sums) => self.use_thread(sums.thread),
            Event::ReplySums(ref sums) => self.use_thread(sums.thread),
            Event::Woken { thread, by, .. } => {
                [thread, by].into_iter().for_each(|id| self.use_thread(id))
            }
            Event::ThreadExit(thread)
            | Event::OneWay(thread)
            | Event::Title(thread, _)
            | Event::Since(thread, _)
            | Event::Sleep { thread, .. }
            | Event::Wake { thread }
            | Event::WaitEnded { thread }
            | Event::OnCpu { thread, .. }
            | Event::OffCpu { thread, .. } => self.use_thread(thread),
            _ => {}
        }
    }

    fn use_names_of(&mut self, reply: &Reply) {
        reply.thread.into_iter().chain(reply.reader).for_each(|id| self.use_thread(id));
        reply.address.into_iter().for_each(|id| self.use_note(id));
    }

    fn use_device(&mut self, id: DeviceId) {
        if let Some(first) = first_use(self.devices.get_mut(&id), self.batch) {
            self.repeat_definition(first);
        }
    }

    fn use_thread(&mut self, id: ThreadId) {
        if let Some(first) = first_use(self.threads.get_mut(&id), self.batch) {
            self.repeat_definition(first);
        }
    }

    /// Uses the container that a cgroup is in, if any.
    fn use_container(&mut self, cgroup: &str) {
        let definition = cgroups::of_container(cgroup).and_then(|it| self.containers.get_mut(it));
        if let Some(first) = first_use(definition, self.batch) {
            self.repeat_definition(first);
        }
    }

    fn use_file(&mut self, id: FileId) {
        if let Some(first) = first_use(self.files.get_mut(&id), self.batch) {
            self.repeat_definition(first);
        }
    }

    fn use_note(&mut self, id: NoteId) {
        if let Some(first) = first_use(self.notes.get_mut(&(id.0 % NOTES)), self.batch) {
            self.repeat_definition(first);
        }
    }

    /// Uses the settings of a cgroup and of its ancestors.
    fn use_cgroup(&mut self, path: &str) {
        for end in path.match_indices('/').map(|(at, _)| at).chain([path.len()]) {
            self.used.extend(
                first_use(self.cgroups.get_mut(&path[..end]), self.batch).unwrap_or_default(),
            );
        }
    }

    fn repeat_definition(&mut self, events: Vec<Event>) {
        for event in events {
            self.note_uses(&event);
            self.used.push(event);
        }
    }
}

#[inline]
fn first_use(definition: Option<&mut Definition>, batch: u64) -> Option<Vec<Event>> {
    let definition = definition.filter(|definition| definition.batch != batch)?;
    definition.batch = batch;
    Some([&definition.event].into_iter().chain(&definition.later).cloned().collect())
}

fn define<I: Eq + Hash>(table: &mut FxHashMap<I, Definition>, id: I, event: &Event, batch: u64) {
    let later = table.remove(&id).map(|earlier| earlier.later).unwrap_or_default();
    table.insert(id, Definition { event: event.clone(), later, batch });
}

fn amend(definition: Option<&mut Definition>, event: &Event) {
    if let Some(Definition { later, .. }) = definition {
        later.retain(|earlier| discriminant(earlier) != discriminant(event));
        later.push(event.clone());
    }
}

/// Removes a checkpoint's made-up context switches from `state`, for when they would be counted as
/// real.
pub fn remove_switches(state: &mut Vec<(Nanos, Event)>) {
    // The made-up switches come before the events that say which threads are running.
    let mut made_up = state
        .iter()
        .rposition(|(_, event)| matches!(event, Event::OffCpu { .. }))
        .map_or(0, |last| last + 1);
    state.retain(|(_, event)| {
        let is_made_up = made_up > 0 && matches!(event, Event::OnCpu { .. } | Event::OffCpu { .. });
        made_up = made_up.saturating_sub(1);
        !is_made_up
    });
}

fn sorted_keys<K: Clone + Ord, V>(table: &FxHashMap<K, V>) -> Vec<K> {
    let mut keys: Vec<K> = table.keys().cloned().collect();
    keys.sort_unstable();
    keys
}

#[cfg(test)]
mod tests;
