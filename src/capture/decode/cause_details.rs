//! Looks up the details of a wait's cause, such as its mount or its limit, and emits each distinct
//! `Note` once.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::emitter::Emitter;
use super::host::{Host, MountNames};
use super::names::Names;
use crate::capture::wire;
use crate::host::limits::Limit;
use crate::host::mounts::MountUser;
use crate::model::{Event, NOTES, Name, Nanos, Note, NoteId, SECOND, Thread};

/// Mounts and limits are looked up again after this long.
const FRESH: Nanos = SECOND;

/// The raw facts from which a note is looked up.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct NoteKey {
    pub function: Option<Name>,
    pub lock: Option<&'static str>,
    /// A filesystem's device number, and its type in case the mount cannot be found.
    pub mounted: Option<u32>,
    pub filesystem: Option<&'static str>,
    /// The number of a block device, or of a filesystem on one.
    pub device: Option<u32>,
    /// A kind of limit; the cgroup that has it, or one below; and its name, in case its setting
    /// cannot be read.
    pub limit: Option<(Limit, Option<Name>, Option<&'static str>)>,
    /// These three are copied to the note.
    pub frozen: Option<Name>,
    pub address: Option<Name>,
    pub signal: Option<&'static str>,
}

#[derive(Default)]
pub struct NoteCache {
    recent: FxHashMap<NoteKey, NoteId>,
    recent_since: Nanos,
    ids: FxHashMap<Arc<Note>, NoteId>,
    last_id: u32,
}

impl NoteCache {
    /// `waiter` is the thread that waits.
    pub fn find(
        &mut self,
        key: NoteKey,
        waiter: Option<&Thread>,
        names: &mut Names,
        host: &mut dyn Host,
        out: &mut Emitter,
    ) -> Option<NoteId> {
        if key == NoteKey::default() {
            return None;
        }
        if out.now - self.recent_since >= FRESH || self.recent.len() >= NOTES as usize / 2 {
            self.recent.clear();
            self.recent_since = out.now;
        }
        if let Some(&id) = self.recent.get(&key) {
            return Some(id);
        }
        let id = self.define(look_up(&key, waiter, names, host, out), out);
        self.recent.insert(key, id);
        Some(id)
    }

    fn define(&mut self, note: Note, out: &mut Emitter) -> NoteId {
        // An old note gets a new id, so that its id is not reused while it is still in `recent`.
        let is_young = |id: &NoteId| self.last_id.wrapping_sub(id.0) < NOTES / 2;
        if let Some(&id) = self.ids.get(&note).filter(|id| is_young(id)) {
            return id;
        }
        if self.ids.len() >= NOTES as usize {
            self.ids.retain(|_, id| is_young(id));
        }
        self.last_id = self.last_id.wrapping_add(1);
        let (id, note) = (NoteId(self.last_id), Arc::new(note));
        self.ids.insert(note.clone(), id);
        out.emit(Event::Note(id, note));
        id
    }
}

fn look_up(
    key: &NoteKey,
    waiter: Option<&Thread>,
    names: &mut Names,
    host: &mut dyn Host,
    out: &mut Emitter,
) -> Note {
    let user = MountUser { thread: waiter, namespace: None };
    let MountNames { point: mount, kind, server } =
        key.mounted.map(|it| host.mount(wire::number(it), user)).unwrap_or_default();
    let block = key.device.and_then(|it| host.device(wire::number(it), user));
    let (mut cgroup, mut limit) = (key.frozen.clone(), None);
    if let Some((kind, path, name)) = &key.limit {
        let (found, setting) = path.as_ref().and_then(|path| host.limit(*kind, path)).unzip();
        cgroup = found.map(Name::from).or(path.clone());
        limit = match (name, setting) {
            (Some(name), Some(setting)) if !setting.starts_with(name) => {
                Some(format!("{name}, with {setting}").into())
            }
            (name, setting) => setting.map(Name::from).or(name.map(Name::from)),
        };
    }
    Note {
        function: key.function.clone(),
        lock: key.lock.map(Name::from),
        mount,
        filesystem: kind.or(key.filesystem.map(Name::from)),
        cgroup,
        limit,
        address: key.address.clone().or(server),
        signal: key.signal.map(Name::from),
        device: block.and_then(|block| names.disks.device_of(&block, host, out)),
    }
}
