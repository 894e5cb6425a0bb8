//! Opens an export, and gives its text.

use std::cmp::Ordering;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context as _, Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::bytes::{Gunzip, Limited, Replayable};
use super::dialect::{DateOrder, Dialect};
use super::time::TimeParser;
use crate::limits::{EXPORT_BYTES, Limit};

const BUFFER_BYTES: usize = 1 << 16;

/// Turns UTF-16 that has a byte order mark into UTF-8, and drops the mark of either. All other
/// bytes pass through as they are, and are not copied.
pub fn decode_text(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes)
}

/// An export that can be read more than once, which finding the order of its dates needs.
pub struct Input {
    name: String,
    bytes: Replayable,
}

impl Input {
    /// Opens a file, or for `-` standard input.
    pub fn open(path: &Path) -> Result<Self> {
        let (name, file) = if path == "-" {
            let stdin = io::stdin().as_fd().try_clone_to_owned();
            ("standard input".into(), stdin.map(File::from))
        } else {
            (path.display().to_string(), File::open(path))
        };
        let bytes = file
            .and_then(Replayable::new)
            .with_context(|| format!("cannot read {name}"))?;
        Ok(Self { name, bytes })
    }

    /// Takes a regular file that is already open. Errors call it `name`.
    pub fn of(name: &str, file: File) -> Self {
        Self {
            name: name.into(),
            bytes: Replayable::of_regular_file(file),
        }
    }

    /// Runs `read` on the text. If it meets a date such as 01/02/2026 whose order the dialect does
    /// not give, the file's other dates must settle that, and it is run again.
    pub(super) fn read<T>(
        &self,
        dialect: &Dialect,
        size: Limit,
        read: impl Fn(&mut dyn BufRead, &Dialect, &TimeParser) -> Result<T>,
    ) -> Result<T> {
        let read_with = |dialect: &Dialect, times: &TimeParser| {
            let mut text = self.text(size)?;
            read(&mut text, dialect, times)
        };

        let times = TimeParser::new(&dialect.calendar, dialect.date_order);
        let outcome = read_with(dialect, &times);
        let Some(date) = times.date_of_unknown_order() else {
            return outcome.context(self.name.clone());
        };

        let Some(order) = likelier_order(dialect, read_with) else {
            bail!(
                "{}: is `{date}` day first or month first? \
                 Give --dates day-first or --dates month-first",
                self.name
            );
        };
        let times = TimeParser::new(&dialect.calendar, Some(order));
        read_with(dialect, &times).context(self.name.clone())
    }

    /// Whether it begins as the JSON of Kubernetes's objects does, and not as any of sacct's forms.
    pub fn is_from_kubernetes(&self) -> Result<bool> {
        let mut text = self.text(EXPORT_BYTES).context(self.name.clone())?;
        let top = text.fill_buf()?;
        let is_json = matches!(top.trim_ascii_start(), [b'{' | b'[', ..]);
        Ok(is_json && memchr::memmem::find(top, b"\"apiVersion\":").is_some())
    }

    /// Runs `read` on a text whose dates have only one meaning.
    pub(super) fn read_once(
        &self,
        size: Limit,
        read: impl FnOnce(&mut dyn BufRead) -> Result<()>,
    ) -> Result<()> {
        let outcome = self.text(size).and_then(|mut text| read(&mut text));
        outcome.context(self.name.clone())
    }

    /// The text from its start, unzipped and decoded.
    fn text(&self, size: Limit) -> Result<impl BufRead> {
        size.check(self.bytes.known_size()?)?;
        let mut raw = BufReader::new(Limited::new(self.bytes.reader()?, size));
        let bytes: Box<dyn Read> = match raw.fill_buf()? {
            [0x1f, 0x8b, ..] => Box::new(Limited::new(Gunzip::new(raw), size)),
            [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
                bail!("it is a workbook or a zip file; save it as CSV")
            }
            _ => Box::new(raw),
        };
        let mut text = BufReader::with_capacity(BUFFER_BYTES, decode_text(bytes));

        // The format is told from the first buffer, and a first read may give only a few bytes.
        let mut top = Vec::new();
        (&mut text)
            .take(BUFFER_BYTES as u64)
            .read_to_end(&mut top)?;
        Ok(Cursor::new(top).chain(text))
    }
}

/// The order in which fewer of the file's dates are invalid. `None` if both fit equally well.
fn likelier_order<T>(
    dialect: &Dialect,
    read: impl Fn(&Dialect, &TimeParser) -> Result<T>,
) -> Option<DateOrder> {
    let lenient = Dialect {
        skip_bad_rows: true,
        ..dialect.clone()
    };
    let invalid_times = |order| {
        let times = TimeParser::new(&dialect.calendar, Some(order));
        // Only the count matters here. An error comes again when the file is read in earnest.
        drop(read(&lenient, &times));
        times.invalid_count()
    };

    match invalid_times(DateOrder::DayFirst).cmp(&invalid_times(DateOrder::MonthFirst)) {
        Ordering::Less => Some(DateOrder::DayFirst),
        Ordering::Greater => Some(DateOrder::MonthFirst),
        Ordering::Equal => None,
    }
}
