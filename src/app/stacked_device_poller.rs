//! Keeps the types and states of stacked devices up to date.
//!
//! Another thread reads them, since asking about a stalled thin pool can block.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use crate::host::raid_and_dm;
use crate::model::{DeviceId, Event, Name, Nanos, Stacking};

/// How often to check whether a thin pool is full.
const PERIOD: Duration = Duration::from_secs(1);

/// A device and its name to read it, or a device and `None` to forget it.
type DeviceQuery = (DeviceId, Option<Name>);

#[derive(Default)]
pub struct StackedDevicePoller(Option<(Sender<DeviceQuery>, Receiver<Event>)>);

impl StackedDevicePoller {
    /// The thread starts with the first stacked device.
    #[inline]
    pub fn see(&mut self, event: &Event) {
        let question = match event {
            Event::Device(device) if !device.below.is_empty() => {
                (device.id, Some(device.name.clone()))
            }
            Event::DeviceGone(id) if self.0.is_some() => (*id, None),
            _ => return,
        };
        let (questions, _) = self.0.get_or_insert_with(|| {
            let ((questions, asked), (answer, answers)) = (channel(), channel());
            thread::spawn(move || answer_all(&asked, &answer));
            (questions, answers)
        });
        let _ = questions.send(question);
    }

    pub fn pass_on(&self, now: Nanos, emit: &mut impl FnMut(Nanos, &Event)) {
        self.0.iter().flat_map(|(_, answers)| answers.try_iter()).for_each(|it| emit(now, &it));
    }
}

fn answer_all(asked: &Receiver<DeviceQuery>, answer: &Sender<Event>) {
    let (mut pools, mut due) = (BTreeMap::<DeviceId, (Name, Stacking)>::new(), Instant::now());
    loop {
        let wait = if pools.is_empty() {
            Duration::MAX
        } else {
            due.saturating_duration_since(Instant::now())
        };
        let questions = match asked.recv_timeout(wait) {
            Ok(question) => vec![question],
            Err(RecvTimeoutError::Timeout) => {
                due = Instant::now() + PERIOD;
                pools.iter().map(|(&id, (name, _))| (id, Some(name.clone()))).collect()
            }
            Err(RecvTimeoutError::Disconnected) => return,
        };
        for (id, name) in questions {
            let known = pools.remove(&id).map(|(_, known)| known);
            let Some((found, name)) = name.and_then(|it| Some((raid_and_dm::read(&it)?, it)))
            else {
                continue;
            };
            if known.as_ref() != Some(&found) {
                let _ = answer.send(Event::Stacking(id, Arc::new(found.clone())));
            }
            pools.extend((&*found.kind == "thin-pool").then_some((id, (name, found))));
        }
    }
}
