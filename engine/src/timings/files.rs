//! Empties the files in a job's directory, all of which are its user's.
//!
//! Inspector keeps its file open, and not for appending. So what has been read is cut out as a
//! hole, which frees its memory and also marks where the next reading begins.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use gpuvet_model::timings::{Record, Tally};
use rustix::fs::{FallocateFlags, Mode, OFlags, SeekFrom};

/// Each process leaves a file. Past this many, those written longest ago are removed.
const MOST_FILES: usize = 128;
/// For one reading of all of a job's files. That is about 18,000 records.
const MOST_BYTES: u64 = 8 << 20;
/// A hole frees only whole pages, so an emptied file may keep up to one.
const LARGEST_PAGE: u64 = 64 << 10;

/// A file, and the part of it that has not been read.
struct Unread {
    file: File,
    start: u64,
    end: u64,
}

/// Adds each new record in `directory` to the tally, and returns whether there was any.
pub fn consume(directory: &Path, tally: &mut Tally) -> io::Result<bool> {
    // The user can remove or lock a file at any moment, and that must not stop the others.
    let opened = list(directory)?.into_iter().map(|path| Unread::open(&path));
    let files: Vec<Unread> = opened.flatten().collect();

    let busy = files.iter().filter(|unread| unread.len() > LARGEST_PAGE);
    let share = MOST_BYTES / busy.count().max(1) as u64;
    let mut has_records = false;
    for mut unread in files {
        if unread.len() > share {
            unread.start = unread.end - share;
            tally.has_skipped = true;
        }
        has_records |= unread.consume(tally).unwrap_or(false);
    }
    Ok(has_records)
}

fn list(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)?.flatten() {
        if let Ok(metadata) = entry.metadata()
            && metadata.is_file()
        {
            files.push((Reverse(metadata.modified()?), entry.path()));
        }
    }
    files.sort();

    for (_, oldest) in files.drain(MOST_FILES.min(files.len())..) {
        let _ = fs::remove_file(oldest);
    }
    Ok(files.into_iter().map(|(_, path)| path).collect())
}

impl Unread {
    /// It fails for a link or a FIFO that has taken the file's place, and for a file with no data.
    fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlags::RDWR | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
        Ok(Self {
            start: rustix::fs::seek(&file, SeekFrom::Data(0))?,
            end: file.metadata()?.len(),
            file,
        })
    }

    fn len(&self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    fn consume(&self, tally: &mut Tally) -> io::Result<bool> {
        let mut bytes = vec![0; self.len() as usize];
        self.file.read_exact_at(&mut bytes, self.start)?;

        // The last line may be half written. One that is too long for a record is not waited for.
        let last_line_end = bytes.iter().rposition(|&byte| byte == b'\n');
        let mut whole = last_line_end.map_or(0, |end| end + 1);
        if (bytes.len() - whole) as u64 > 2 * LARGEST_PAGE {
            whole = bytes.len();
        }
        if whole == 0 {
            return Ok(false);
        }
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        rustix::fs::fallocate(&self.file, flags, 0, self.start + whole as u64)?;

        let hole = bytes[..whole].iter().take_while(|&&byte| byte == 0).count();
        let lines = bytes[hole..whole].split(|&byte| byte == b'\n');
        let mut has_records = false;
        for record in lines.filter_map(Record::parse) {
            tally.add(&record);
            has_records = true;
        }
        Ok(has_records)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::fs::{MetadataExt, symlink};

    use rustix::fs::{CWD, FileType};
    use tempfile::TempDir;

    use super::*;

    const LINE: &str = concat!(
        r#"{"header":{"id":"0x1","rank":0,"n_ranks":2,"nnodes":1},"#,
        r#""metadata":{"dump_timestamp_us":5,"pid":7},"#,
        r#""coll_perf":{"coll":"AllReduce","coll_msg_size_bytes":9,"coll_exec_time_us":3}}"#,
        "\n"
    );

    struct Job {
        directory: TempDir,
        tally: Tally,
    }

    impl Job {
        fn new() -> Self {
            Self {
                directory: tempfile::tempdir_in("/dev/shm").unwrap(),
                tally: Tally::default(),
            }
        }

        fn path(&self, name: &str) -> PathBuf {
            self.directory.path().join(name)
        }

        /// Reads the files, and returns the count of all records so far.
        fn read(&mut self) -> u64 {
            consume(self.directory.path(), &mut self.tally).unwrap();
            self.tally.totals().iter().map(|sum| sum.records).sum()
        }
    }

    fn bytes_used(file: &File) -> u64 {
        file.metadata().unwrap().blocks() * 512
    }

    #[test]
    fn each_record_counts_once_however_it_is_cut_and_its_room_is_freed() {
        let mut job = Job::new();
        let mut file = File::create(job.path("n1-pid7.log")).unwrap();
        let text = LINE.repeat(5000);
        let mut rng = fastrand::Rng::with_seed(1);
        let mut written = 0;
        while written < text.len() {
            let end = text.len().min(written + rng.usize(..20_000));
            file.write_all(&text.as_bytes()[written..end]).unwrap();
            written = end;
            assert_eq!(job.read(), (written / LINE.len()) as u64);
        }
        assert_eq!(job.read(), 5000);
        assert!(bytes_used(&file) <= LARGEST_PAGE);
        assert!(!job.tally.has_skipped);

        // Inspector begins the file anew when a process makes a communicator after its last.
        fs::write(job.path("n1-pid7.log"), LINE).unwrap();
        assert_eq!(job.read(), 5001);
    }

    #[test]
    fn links_and_fifos_are_left_alone() {
        let mut job = Job::new();
        let other = Job::new();
        fs::write(other.path("file"), LINE).unwrap();
        symlink(other.path("file"), job.path("link.log")).unwrap();
        symlink(other.path(""), job.path("directory.log")).unwrap();
        rustix::fs::mknodat(CWD, job.path("fifo.log"), FileType::Fifo, Mode::RWXU, 0).unwrap();

        assert_eq!(job.read(), 0);
        // They may also come between the listing and the opening.
        for name in ["link.log", "directory.log", "fifo.log"] {
            assert!(Unread::open(&job.path(name)).is_err(), "{name}");
        }
        assert_eq!(fs::read_to_string(other.path("file")).unwrap(), LINE);
    }

    #[test]
    fn an_endless_line_is_dropped_and_the_next_is_read() {
        let mut job = Job::new();
        let mut file = File::create(job.path("a.log")).unwrap();
        file.write_all(&vec![b'['; 1 << 20]).unwrap();
        assert_eq!(job.read(), 0);
        assert!(bytes_used(&file) <= LARGEST_PAGE);

        write!(file, "]\n{LINE}").unwrap();
        assert_eq!(job.read(), 1);
    }

    #[test]
    fn of_a_huge_file_only_the_end_is_read() {
        let mut job = Job::new();
        let file = File::create(job.path("a.log")).unwrap();
        file.write_all_at(LINE.as_bytes(), 0).unwrap();
        file.write_all_at(LINE.repeat(2).as_bytes(), 1 << 50)
            .unwrap();
        assert_eq!(job.read(), 2);
        assert!(job.tally.has_skipped);
        assert!(bytes_used(&file) <= LARGEST_PAGE);
    }

    #[test]
    fn too_many_files_are_removed() {
        let mut job = Job::new();
        for number in 0..1000 {
            fs::write(job.path(&format!("{number}.log")), LINE).unwrap();
        }
        assert_eq!(job.read(), MOST_FILES as u64);
        assert_eq!(fs::read_dir(job.path("")).unwrap().count(), MOST_FILES);
    }
}
