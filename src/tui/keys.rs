//! What each key does to the view.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::view::{Mode, Sheet, Tab, View};
use super::{charts, lists, roots};
use crate::model::{DeviceId, Figure, Kind, Op};
use crate::output::text::words::exact;

/// Rows for Page Up and Page Down, and intervals for a long step.
const LEAP: isize = 10;
/// Of one root, so many can be leafed through.
const MOST_OPENED: usize = 200;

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
            KeyCode::PageUp => -LEAP,
            KeyCode::PageDown => LEAP,
            _ => 0,
        };
        match self.mode {
            Mode::Typing => self.type_filter(key.code),
            Mode::Main if rows != 0 => self.move_in_list(rows),
            Mode::Main => self.command(key),
            Mode::Sheet(..) if rows == 0 => self.leaf(key.code),
            Mode::Sheet(..) => {
                let most =
                    super::frame::sheet(self).lines.len().saturating_sub(self.size.1.max(1) - 1);
                if let Mode::Sheet(_, scroll) = &mut self.mode {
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
        let stride = if key.modifiers.contains(KeyModifiers::SHIFT) { LEAP } else { 1 };
        match key.code {
            KeyCode::Char('q') => self.closed = true,
            KeyCode::Char('?') | KeyCode::F(1) => self.mode = Mode::Sheet(Sheet::Help, 0),
            KeyCode::Char('v' | 'V') => self.mode = Mode::Sheet(Sheet::Findings, 0),
            KeyCode::Char('/') => self.mode = Mode::Typing,
            KeyCode::Esc => (self.filter, self.root) = (String::new(), None),
            KeyCode::Char(' ' | 'p') => self.pause_or_play(),
            KeyCode::Left | KeyCode::Char('h' | 'H') => self.step(-stride),
            KeyCode::Right | KeyCode::Char('l' | 'L') => self.step(stride),
            KeyCode::Home | KeyCode::Char('g') => self.seek(self.run.from),
            KeyCode::End | KeyCode::Char('G') => (self.cursor, self.playing) = (None, None),
            KeyCode::Char('n') => self.find_markers(self.index() + 1..self.history.moments.len()),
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
            KeyCode::Enter => self.mode = Mode::Sheet(Sheet::Findings, 0),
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
        let here = self.moment().map_or(self.run.from, |moment| moment.snapshot.offset_ns);
        if self.recording.is_some() {
            (self.cursor, self.playing) = (Some(here), self.playing.xor(Some(0)));
        } else {
            self.cursor = self.cursor.xor(Some(here));
        }
    }

    /// Goes to the first of the intervals at `indexes` with a marker that passes the filter.
    fn find_markers(&mut self, indexes: impl Iterator<Item = usize>) {
        let found = indexes.map(|index| &self.history.moments[index]).find_map(|moment| {
            let passing = moment.bunches.all.iter().filter(|it| roots::passes(it, &self.filter));
            Some((passing.map(|it| &it.root).min()?.clone(), moment.snapshot.offset_ns))
        });
        match found {
            Some((root, at)) => {
                (self.root, self.cursor, self.playing) = (Some(root), Some(at), None)
            }
            None => self.warning = Some("no more stalls that way".into()),
        }
    }

    fn move_in_list(&mut self, by: isize) {
        if self.tab != Tab::Stalls {
            let rows = match self.tab {
                Tab::Replies => lists::servers(self).len(),
                _ => lists::owners(self).len(),
            };
            let last = rows.saturating_sub(1);
            self.scroll = self.scroll.min(last).saturating_add_signed(by).min(last);
            return;
        }
        let (groups, chosen) = roots::groups(self);
        let group = groups.get(chosen.saturating_add_signed(by)).or(groups.last());
        self.root = group.map(|it| it.root.clone());
    }

    fn open_root(&mut self) {
        let (groups, chosen) = roots::groups(self);
        let Some(group) = groups.get(chosen).filter(|it| !it.markers.is_empty()) else { return };
        let all = group.markers.iter().take(MOST_OPENED).map(|it| (it.1.clone(), it.2)).collect();
        let title = format!("{} in all: {}", exact(group.count), roots::words(group.root));
        self.mode = Mode::Sheet(Sheet::Markers { title, all, place: 0 }, 0);
    }

    /// Any key that means nothing on a sheet closes it.
    fn leaf(&mut self, key: KeyCode) {
        let Mode::Sheet(Sheet::Markers { all, place, .. }, scroll) = &mut self.mode else {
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
