//! As much of HTTP/1.1 as Prometheus needs: one request on each connection, under deadlines.

use std::fmt;
use std::io::{self, BufWriter, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

const LONGEST_REQUEST: usize = 8192;
const MOST_HEADERS: usize = 64;
/// The time that a client has to send its whole request.
const TIME_TO_ASK: Duration = Duration::from_secs(3);
/// The time that it has to read the whole response.
const TIME_TO_READ: Duration = Duration::from_mins(1);

/// What a client asks for.
pub struct Request {
    pub method: String,
    /// The path, without any query.
    pub path: String,
}

impl Request {
    /// Returns `None` if the request is malformed, too long or too slow.
    pub fn read(stream: &TcpStream) -> Option<Self> {
        let mut stream = WithDeadline::new(stream, TIME_TO_ASK);
        let mut bytes = [0; LONGEST_REQUEST];
        let mut length = 0;
        loop {
            let read = stream.read(&mut bytes[length..]).ok()?;
            if read == 0 {
                return None;
            }
            length += read;

            let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
            let mut request = httparse::Request::new(&mut headers);
            if request.parse(&bytes[..length]).ok()?.is_complete() {
                return Some(Self {
                    method: request.method?.into(),
                    path: request.path?.split('?').next()?.into(),
                });
            }
        }
    }
}

/// The status of a response.
#[derive(Clone, Copy)]
pub enum Status {
    Ok,
    BadRequest,
    NotFound,
    /// The method is not `GET`.
    MethodNotAllowed,
    Unavailable,
}

impl Status {
    /// Returns the code and its phrase, with any header that the code requires.
    fn text(self) -> &'static str {
        match self {
            Self::Ok => "200 OK",
            Self::BadRequest => "400 Bad Request",
            Self::NotFound => "404 Not Found",
            Self::MethodNotAllowed => "405 Method Not Allowed\r\nAllow: GET",
            Self::Unavailable => "503 Service Unavailable",
        }
    }
}

/// A response whose body is being written.
///
/// The body goes in chunks, so that one which was cut short does not pass for a whole one.
pub struct Response<'a>(BufWriter<WithDeadline<'a>>);

impl<'a> Response<'a> {
    /// Writes the status and the headers.
    pub fn start(stream: &'a TcpStream, status: Status, content_type: &str) -> io::Result<Self> {
        let mut stream = BufWriter::new(WithDeadline::new(stream, TIME_TO_READ));
        write!(
            stream,
            "HTTP/1.1 {}\r\n\
             Content-Type: {content_type}\r\n\
             Transfer-Encoding: chunked\r\n\
             Connection: close\r\n\r\n",
            status.text()
        )?;
        Ok(Self(stream))
    }

    /// Tells the client that the body is whole.
    pub fn finish(mut self) -> io::Result<()> {
        self.0.write_all(b"0\r\n\r\n")?;
        self.0.flush()
    }
}

impl fmt::Write for Response<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // An empty chunk would end the body.
        if text.is_empty() {
            return Ok(());
        }
        write!(self.0, "{:x}\r\n{text}\r\n", text.len()).map_err(|_| fmt::Error)
    }
}

/// A connection whose calls all end by one deadline, however slowly the client goes on.
struct WithDeadline<'a> {
    stream: &'a TcpStream,
    deadline: Instant,
}

impl<'a> WithDeadline<'a> {
    fn new(stream: &'a TcpStream, allowed: Duration) -> Self {
        Self {
            stream,
            deadline: Instant::now() + allowed,
        }
    }

    fn time_left(&self) -> io::Result<Duration> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        Ok(left)
    }
}

impl Read for WithDeadline<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.stream.set_read_timeout(Some(self.time_left()?))?;
        self.stream.read(bytes)
    }
}

impl Write for WithDeadline<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.set_write_timeout(Some(self.time_left()?))?;
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}
