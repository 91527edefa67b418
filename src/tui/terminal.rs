//! Owns the terminal: draws frames and reads keys on a thread, and restores it however the run ends.

use std::io;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEventKind, KeyModifiers};
use ratatui::crossterm::{cursor, execute};
use ratatui::style::Style;
use ratatui::text::{Span, Text};

use super::layout::frame;
use super::view::View;
use crate::output::text::line::{Line, Tone};

/// New reports are drawn this often at most. Keys are answered at once.
const POLL: Duration = Duration::from_millis(100);
/// The thread can be stuck on a terminal that has hung up, so it is waited for only this long.
const JOIN_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Screen {
    view: Arc<Mutex<View>>,
    thread: Option<JoinHandle<io::Result<()>>>,
}

fn lock(view: &Mutex<View>) -> MutexGuard<'_, View> {
    view.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Screen {
    pub fn open(view: View) -> io::Result<Self> {
        // Made first, so that its drop undoes a set-up that fails half-way.
        let mut screen = Self { view: Arc::new(Mutex::new(view)), thread: None };
        // The terminal's own drop would panic on one that has hung up.
        let mut terminal = ManuallyDrop::new(ratatui::try_init()?);
        let view = screen.view.clone();
        let thread = thread::Builder::new().name("iowatch-screen".into());
        screen.thread = Some(thread.spawn(move || interact(&mut terminal, &view))?);
        Ok(screen)
    }

    pub fn view(&self) -> MutexGuard<'_, View> {
        lock(&self.view)
    }

    /// Whether the user has left, or the terminal has failed.
    pub fn is_closed(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Restores the terminal, and gives the error if it failed.
    pub fn close(mut self) -> io::Result<()> {
        self.stop()
    }

    fn stop(&mut self) -> io::Result<()> {
        self.view().closed = true;
        let asked = Instant::now();
        while !self.is_closed() && asked.elapsed() < JOIN_TIMEOUT {
            thread::sleep(POLL / 10);
        }
        match self.thread.take().filter(JoinHandle::is_finished) {
            Some(thread) => thread.join().unwrap_or(Err(io::Error::other("drawing it panicked"))),
            None => Ok(()),
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // A terminal that cannot be restored cannot be told so either.
        let _ = self.stop();
        let _ = ratatui::try_restore();
        let _ = execute!(io::stdout(), cursor::Show);
    }
}

fn interact(terminal: &mut DefaultTerminal, view: &Mutex<View>) -> io::Result<()> {
    let mut ticked = Instant::now();
    loop {
        let size = terminal.size()?;
        let size = (size.width.into(), size.height.into());
        let lines = {
            let mut view = lock(view);
            if view.closed {
                return Ok(());
            }
            let before = std::mem::replace(&mut ticked, Instant::now());
            view.tick((ticked - before).as_nanos() as u64);
            let resized = std::mem::replace(&mut view.size, size) != size;
            (std::mem::take(&mut view.changed) || resized).then(|| frame(&view))
        };
        if let Some(lines) = lines {
            let text = Text::from_iter(lines.iter().map(styled));
            terminal.draw(|frame| frame.render_widget(text, frame.area()))?;
        }
        if event::poll(POLL)?
            && let Event::Key(key) = event::read()?
            && key.kind != KeyEventKind::Release
        {
            if (key.code, key.modifiers) == (KeyCode::Char('l'), KeyModifiers::CONTROL) {
                terminal.clear()?;
            }
            lock(view).key(key);
        }
    }
}

fn styled(line: &Line) -> ratatui::text::Line<'_> {
    let style = |tone| match tone {
        Tone::Plain => Style::new(),
        Tone::Strong => Style::new().bold(),
        Tone::Faint => Style::new().dim(),
        Tone::Chart => Style::new().cyan(),
        Tone::Good => Style::new().green().bold(),
        Tone::Slow => Style::new().yellow(),
        Tone::Bad => Style::new().red().bold(),
    };
    line.spans().map(|(tone, text)| Span::styled(text, style(tone))).collect()
}
