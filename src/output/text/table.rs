//! Tables that fill a page's width exactly. Figures are never cut; the one column of names is.

use super::line::{Line, Page, Tone};

/// Before names are cut to less than this, they get room by moving the other columns closer together.
const NARROWEST_NAMES: usize = 16;

#[derive(Clone, Copy)]
pub enum Column<'a> {
    /// Takes the width that the others leave.
    Names(&'a str),
    /// A title and a least width, which keeps successive tables in line.
    Left(&'a str, usize),
    Right(&'a str, usize),
}

impl<'a> Column<'a> {
    pub fn title(self) -> &'a str {
        match self {
            Self::Names(title) | Self::Left(title, _) | Self::Right(title, _) => title,
        }
    }
}

pub struct Table {
    /// Without their titles, which are the first row.
    columns: Vec<Column<'static>>,
    rows: Vec<Vec<Line>>,
    /// For each row, what follows its name if there is room.
    suffixes: Vec<Line>,
}

impl Table {
    pub fn new<'a>(columns: impl IntoIterator<Item = Column<'a>>) -> Self {
        let columns: Vec<Column> = columns.into_iter().collect();
        let titles = columns.iter().map(|column| Tone::Faint.of(column.title())).collect();
        let untitled = |column| match column {
            Column::Names(_) => Column::Names(""),
            Column::Left(_, least) => Column::Left("", least),
            Column::Right(_, least) => Column::Right("", least),
        };
        Self {
            columns: columns.into_iter().map(untitled).collect(),
            rows: vec![titles],
            suffixes: vec![Line::default()],
        }
    }

    /// Missing cells at the end are blank.
    pub fn row(&mut self, cells: impl IntoIterator<Item = Line>) {
        self.row_in(None, cells);
    }

    /// A row for a thread or a process, with its service if that fits whole.
    pub fn row_in(&mut self, service: Option<&str>, cells: impl IntoIterator<Item = Line>) {
        self.rows.push(cells.into_iter().collect());
        self.suffixes
            .push(service.map(|it| Tone::Faint.of(format!(" in {it}"))).unwrap_or_default());
    }

    /// Puts `sign` before a column's title, and makes that stand out.
    pub fn mark(&mut self, column: usize, sign: &str) {
        let title = String::from_iter(self.rows[0][column].spans().map(|(_, text)| text));
        self.rows[0][column] = Tone::Strong.of(format!("{sign}{title}"));
    }

    pub fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }

    /// The titles, then one line for each row.
    pub fn lines(self, width: usize) -> impl Iterator<Item = Line> {
        let widest =
            |index| self.rows.iter().filter_map(move |row| row.get(index)).map(Line::width);
        let widths: Vec<usize> = (self.columns.iter().enumerate())
            .map(|(index, column)| match *column {
                Column::Names(_) => 0,
                Column::Left(_, least) | Column::Right(_, least) => {
                    widest(index).fold(least, usize::max)
                }
            })
            .collect();
        let gaps = self.columns.len() - 1;
        let free = width.saturating_sub(widths.iter().sum());
        let names = self.columns.iter().position(|column| matches!(column, Column::Names(_)));
        let wanted = names.and_then(|index| widest(index).max()).unwrap_or(0).min(NARROWEST_NAMES);
        let gap = if free >= wanted + 2 * gaps { 2 } else { 1 };
        let names = free.saturating_sub(gap * gaps);
        self.rows.into_iter().zip(self.suffixes).map(move |(row, suffix)| {
            let cells = row.into_iter().zip(&self.columns).zip(&widths);
            let cells = cells.map(|((cell, column), &width)| match column {
                Column::Names(_) if cell.width() + suffix.width() <= names => {
                    (cell + suffix.clone()).left(names)
                }
                Column::Names(_) => cell.fit(names).left(names),
                Column::Left(..) => cell.left(width),
                Column::Right(..) => cell.right(width),
            });
            cells.reduce(|line, cell| line + Line::spaces(gap) + cell).unwrap_or_default()
        })
    }

    /// Writes it as a section of its own, unless it has no rows.
    pub fn write(self, page: &mut Page) {
        if !self.is_empty() {
            page.gap();
            self.lines(page.width).for_each(|line| page.line(line));
        }
    }
}
