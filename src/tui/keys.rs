//! What each key does to the view.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::view::{Mode, Overlay, Tab, View};
use super::{charts, stalls_tab, tabs};
use crate::model::{DeviceId, Figure, Kind, Op};
use crate::output::text::words::exact;

/// Rows for Page Up and Page Down, and intervals for a long step.
const LONG_STEP: isize = 10;
/// How many of one root's markers can be paged through.
const MAX_OPENED: usize = 200;

impl View {
    pub(super) fn key(&mut self, key: KeyEvent) {
        (self.warning, self.changed) = (None, true);
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            self.closed |= key.code == KeyCode::Char('c');
            return;
        }
        let rows = match key.code {
            KeyCode::Up | KeyCode::Char('k') => -1,
            KeyCode::Down | KeyCode::Char('j') => 1,
            KeyCode::PageUp => -LONG_STEP,
            KeyCode::PageDown => LONG_STEP,
            _ => 0,
        };
        match self.mode {
            Mode::Typing => self.type_filter(key.code),
            Mode::Main if rows != 0 => self.move_in_list(rows),
            Mode::Main => self.command(key),
            Mode::Overlay(..) if rows == 0 => self.overlay_key(key.code),
            Mode::Overlay(..) => {
                let most =
                    super::layout::overlay(self).lines.len().saturating_sub(self.size.1.max(1) - 1);
                if let Mode::Overlay(_, scroll) = &mut self.mode {
                    *scroll = scroll.saturating_add_signed(rows).min(most);
                }
            }
        }
    }

    fn type_filter(&mut self, key: KeyCode) {
        match key {
            KeyCode::Char(c) => self.filter.push(c),
            KeyCode::Backspace => drop(self.filter.pop()),
            KeyCode::Enter => self.mode = Mode::Main,
            KeyCode::Esc => (self.mode, self.filter) = (Mode::Main, String::new()),
            _ => {}
        }
        self.scroll = 0;
    }

    fn command(&mut self, key: KeyEvent) {
        let tabs = Vec::from_iter(self.tabs().iter().map(|&(tab, _)| tab));
        let stride = if key.modifiers.contains(KeyModifiers::SHIFT) { LONG_STEP } else { 1 };
        match key.code {
            KeyCode::Char('q') => self.closed = true,
            KeyCode::Char('?') | KeyCode::F(1) => self.mode = Mode::Overlay(Overlay::Help, 0),
            KeyCode::Char('v' | 'V') => self.mode = Mode::Overlay(Overlay::Findings, 0),
            KeyCode::Char('/') => self.mode = Mode::Typing,
            KeyCode::Esc => (self.filter, self.root) = (String::new(), None),
            KeyCode::Char(' ' | 'p') => self.pause_or_play(),
            KeyCode::Left | KeyCode::Char('h' | 'H') => self.step(-stride),
            KeyCode::Right | KeyCode::Char('l' | 'L') => self.step(stride),
            KeyCode::Home | KeyCode::Char('g') => self.seek(self.run.from),
            KeyCode::End | KeyCode::Char('G') => (self.cursor, self.playing) = (None, None),
            KeyCode::Char('n') => self.find_markers(self.index() + 1..self.buffer.intervals.len()),
            KeyCode::Char('N') => self.find_markers((0..self.index()).rev()),
            KeyCode::Char(digit @ '1'..='4') => match tabs.get(digit as usize - '1' as usize) {
                Some(&tab) => self.show(tab),
                None => {
                    self.warning = Some(
                        "replies need Linux 6.3 or later, and a run that follows chains".into(),
                    )
                }
            },
            KeyCode::Tab => self.show(cycle(&tabs, self.tab, 1)),
            KeyCode::BackTab => self.show(cycle(&tabs, self.tab, -1)),
            KeyCode::Char('s' | '>') => self.sort(cycle(&self.orders(), self.order, 1), false),
            KeyCode::Char('S' | '<') => self.sort(cycle(&self.orders(), self.order, -1), false),
            KeyCode::Char('r') => self.sort(self.order, !self.reversed),
            KeyCode::Char('d') => self.next_device(1),
            KeyCode::Char('D') => self.next_device(-1),
            KeyCode::Char('o') => {
                self.op = Op::ALL.get(self.op.map_or(0, |op| op.index() + 1)).copied();
            }
            KeyCode::Enter if self.tab == Tab::Stalls => self.open_root(),
            KeyCode::Enter => self.mode = Mode::Overlay(Overlay::Findings, 0),
            _ => {}
        }
    }

    fn show(&mut self, tab: Tab) {
        (self.tab, self.scroll) = (tab, 0);
    }

    fn sort(&mut self, order: Figure, reversed: bool) {
        (self.order, self.reversed, self.scroll) = (order, reversed, 0);
    }

    fn next_device(&mut self, by: isize) {
        let devices = charts::devices(self);
        let ids: Vec<DeviceId> = devices.iter().map(|(_, row)| row.id).collect();
        self.device = charts::chosen(self).map(|id| cycle(&ids, id, by));
    }

    fn pause_or_play(&mut self) {
        let here =
            self.interval_in_view().map_or(self.run.from, |stored| stored.snapshot.offset_ns);
        if self.recording.is_some() {
            (self.cursor, self.playing) = (Some(here), self.playing.xor(Some(0)));
        } else {
            self.cursor = self.cursor.xor(Some(here));
        }
    }

    /// Goes to the first of the intervals at `indexes` with a marker that passes the filter.
    fn find_markers(&mut self, indexes: impl Iterator<Item = usize>) {
        let found = indexes.map(|index| &self.buffer.intervals[index]).find_map(|stored| {
            let passing =
                stored.groups.all.iter().filter(|it| stalls_tab::passes(it, &self.filter));
            Some((passing.map(|it| &it.root).min()?.clone(), stored.snapshot.offset_ns))
        });
        match found {
            Some((root, at)) => {
                (self.root, self.cursor, self.playing) = (Some(root), Some(at), None)
            }
            None => self.warning = Some("no more stalls in that direction".into()),
        }
    }

    fn move_in_list(&mut self, by: isize) {
        if self.tab != Tab::Stalls {
            let rows = match self.tab {
                Tab::Replies => tabs::servers(self).len(),
                _ => tabs::owners(self).len(),
            };
            let last = rows.saturating_sub(1);
            self.scroll = self.scroll.min(last).saturating_add_signed(by).min(last);
            return;
        }
        let (root_rows, chosen) = stalls_tab::root_rows(self);
        let root_row = root_rows.get(chosen.saturating_add_signed(by)).or(root_rows.last());
        self.root = root_row.map(|it| it.root.clone());
    }

    fn open_root(&mut self) {
        let (root_rows, chosen) = stalls_tab::root_rows(self);
        let Some(root_row) = root_rows.get(chosen).filter(|it| !it.markers.is_empty()) else {
            return;
        };
        let all = root_row.markers.iter().take(MAX_OPENED).map(|it| (it.1.clone(), it.2)).collect();
        let title =
            format!("{} in all: {}", exact(root_row.count), stalls_tab::words(root_row.root));
        self.mode = Mode::Overlay(Overlay::Markers { title, all, place: 0 }, 0);
    }

    /// Any key that means nothing on an overlay closes it.
    fn overlay_key(&mut self, key: KeyCode) {
        let Mode::Overlay(Overlay::Markers { all, place, .. }, scroll) = &mut self.mode else {
            self.mode = Mode::Main;
            return;
        };
        *scroll = 0;
        match key {
            KeyCode::Right | KeyCode::Char('l' | 'n') => *place = (*place + 1).min(all.len() - 1),
            KeyCode::Left | KeyCode::Char('h' | 'N') => *place = place.saturating_sub(1),
            KeyCode::Char('t') => {
                (self.cursor, self.playing) = (Some(all[*place].1), None);
                self.mode = Mode::Main;
            }
            _ => self.mode = Mode::Main,
        }
    }
}

/// The item `by` places from `current`, going round. `items` is not empty.
fn cycle<T: Copy + PartialEq>(items: &[T], current: T, by: isize) -> T {
    let place = items.iter().position(|&item| item == current).unwrap_or(0);
    items[(place as isize + by).rem_euclid(items.len() as isize) as usize]
}
