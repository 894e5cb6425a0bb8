//! The client's side of the RAS protocol. It asks for nothing but a report in JSON.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use gpuvet_model::live::nccl::listener::Target;
use gpuvet_model::live::nccl::{Answer, NoAnswer};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{self, AddressFamily, SocketType};

/// Each connection reaches one of the ranks by chance, and a stopped one takes it and says nothing.
const GREETINGS_FOR_A_RANK: usize = 6;
const MOST_GREETINGS: usize = 16;
const LONGEST_LINE: usize = 256;

/// What a server may take.
#[derive(Clone, Copy)]
pub struct Limits {
    greeting: Duration,
    /// For all that follows the greeting.
    report: Duration,
    report_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            greeting: Duration::from_secs(1),
            report: Duration::from_secs(15),
            // That is 10,000 ranks in ten communicators each.
            report_bytes: 64 << 20,
        }
    }
}

/// Makes the queries of one job.
pub struct Client {
    targets: Vec<Target>,
    limits: Limits,
    /// The two ends of the last connection. The same ones lead to the same rank again, which is
    /// known to answer, and is of the same step.
    last: Option<(SocketAddr, SocketAddr)>,
}

impl Client {
    pub fn new(targets: Vec<Target>, limits: Limits) -> Self {
        Self {
            targets,
            limits,
            last: None,
        }
    }

    /// Gets one report on the whole job.
    pub fn query(&mut self) -> Result<Answer, NoAnswer> {
        let mut server = self.greet()?;
        server.deadline = Instant::now() + self.limits.report;
        // A report in text can crash the releases that have no other.
        match server.ask("SET FORMAT json")?.as_str() {
            "OK" => {}
            refusal if refusal.starts_with("ERROR") => return Err(NoAnswer::TooOld),
            _ => return Err(NoAnswer::Unreadable),
        }
        if server.ask("TIMEOUT 5")? != "OK" {
            return Err(NoAnswer::Unreadable);
        }
        server.send("STATUS")?;
        Answer::parse(&server.read_to_end(self.limits.report_bytes)?)
    }

    fn greet(&mut self) -> Result<Server, NoAnswer> {
        let ranks: usize = self.targets.iter().map(|target| target.listeners).sum();
        let from_any_port = self.targets.iter().map(|target| {
            let own = SocketAddr::new(target.address.ip(), 0);
            (own, target.address)
        });
        let ends = self.last.into_iter().chain(from_any_port.cycle());

        for (own, theirs) in ends.take(MOST_GREETINGS.min(ranks * GREETINGS_FOR_A_RANK)) {
            let Ok(mut server) = Server::connect(own, theirs, self.limits.greeting) else {
                continue;
            };
            match server.ask("CLIENT PROTOCOL 2") {
                Ok(line) if line.starts_with("SERVER PROTOCOL ") => {
                    self.last = server.stream.local_addr().ok().map(|own| (own, theirs));
                    return Ok(server);
                }
                Err(NoAnswer::TooSlow | NoAnswer::Silent) => {}
                _ => return Err(NoAnswer::Unreadable),
            }
        }
        Err(NoAnswer::Silent)
    }
}

struct Server {
    stream: TcpStream,
    deadline: Instant,
}

impl Server {
    /// `own` has the server's IP address, and so binding it fails unless that is this host's.
    fn connect(own: SocketAddr, theirs: SocketAddr, timeout: Duration) -> io::Result<Self> {
        let deadline = Instant::now() + timeout;
        let family = match own {
            SocketAddr::V4(_) => AddressFamily::INET,
            SocketAddr::V6(_) => AddressFamily::INET6,
        };
        let socket = net::socket(family, SocketType::STREAM, None)?;
        set_socket_timeout(&socket, Timeout::Send, Some(timeout))?;
        net::bind(&socket, &own)?;
        net::connect(&socket, &theirs)?;
        let stream = socket.into();
        Ok(Self { stream, deadline })
    }

    fn send(&mut self, command: &str) -> Result<(), NoAnswer> {
        let sent = self.stream.write_all(format!("{command}\n").as_bytes());
        sent.map_err(|_| NoAnswer::Silent)
    }

    /// Sends a command, and returns the line that answers it.
    fn ask(&mut self, command: &str) -> Result<String, NoAnswer> {
        self.send(command)?;
        let mut line = Vec::new();
        while line.len() < LONGEST_LINE {
            let mut byte = [0];
            match (self.read(&mut byte)?, byte) {
                (0, _) => return Err(NoAnswer::Silent),
                (_, [b'\n']) => return Ok(String::from_utf8_lossy(&line).into()),
                _ => line.extend(byte),
            }
        }
        Err(NoAnswer::Unreadable)
    }

    fn read_to_end(&mut self, limit: usize) -> Result<String, NoAnswer> {
        let mut report = Vec::new();
        let mut buffer = vec![0; 64 << 10];
        while report.len() <= limit {
            match self.read(&mut buffer)? {
                0 => return String::from_utf8(report).map_err(|_| NoAnswer::Unreadable),
                count => report.extend(&buffer[..count]),
            }
        }
        Err(NoAnswer::TooLong)
    }

    /// A connection that breaks has ended, and what came of it is judged as it is.
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, NoAnswer> {
        let time_left = self.deadline.saturating_duration_since(Instant::now());
        // This fails when no time is left.
        let timed = self.stream.set_read_timeout(Some(time_left));
        timed.map_err(|_| NoAnswer::TooSlow)?;
        match self.stream.read(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Err(NoAnswer::TooSlow),
            read => Ok(read.unwrap_or(0)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::net::TcpListener;
    use std::sync::mpsc;
    use std::thread;

    use super::*;

    const PATIENT: Limits = Limits {
        greeting: Duration::from_secs(30),
        report: Duration::from_secs(30),
        report_bytes: 1000,
    };
    const SOON: Duration = Duration::from_millis(200);
    const WHOLE_QUERY: [&str; 4] = [
        "CLIENT PROTOCOL 2",
        "SET FORMAT json",
        "TIMEOUT 5",
        "STATUS",
    ];

    /// Answers a command on a connection with this number. It returns false to hang up.
    type Reply = fn(usize, &str, &mut TcpStream) -> bool;

    fn as_nccl(_: usize, command: &str, stream: &mut TcpStream) -> bool {
        let reply = match command {
            "CLIENT PROTOCOL 2" => "SERVER PROTOCOL 2",
            "STATUS" => r#"{"communicators": []}"#,
            _ => "OK",
        };
        writeln!(stream, "{reply}").is_ok() && command != "STATUS"
    }

    /// The outcome of a query, and the commands that the server has had.
    fn query(limits: Limits, reply: Reply) -> (Result<(), NoAnswer>, Vec<String>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let (sender, commands) = mpsc::channel();
        thread::spawn(move || {
            for (number, stream) in listener.incoming().enumerate() {
                let mut stream = stream.unwrap();
                let lines = BufReader::new(stream.try_clone().unwrap()).lines();
                for command in lines.map_while(Result::ok) {
                    let _ = sender.send(command.clone());
                    if !reply(number, &command, &mut stream) {
                        break;
                    }
                }
            }
        });
        let listeners = 4;
        let outcome = Client::new(vec![Target { address, listeners }], limits).query();
        (outcome.map(drop), commands.try_iter().collect())
    }

    #[test]
    fn a_report_is_asked_for_only_after_json_has_been_agreed() {
        assert_eq!(query(PATIENT, as_nccl).1, WHOLE_QUERY);

        let (outcome, commands) = query(PATIENT, |number, command, stream| match command {
            "SET FORMAT json" => writeln!(stream, "ERROR: Unknown command {command}").is_ok(),
            _ => as_nccl(number, command, stream),
        });
        assert_eq!(outcome, Err(NoAnswer::TooOld));
        assert_eq!(commands, WHOLE_QUERY[..2]);
    }

    #[test]
    fn another_service_gets_only_the_greeting() {
        let (outcome, commands) = query(PATIENT, |_, _, stream| {
            writeln!(stream, "HTTP/1.1 400 Bad Request").is_ok()
        });
        assert_eq!(outcome, Err(NoAnswer::Unreadable));
        assert_eq!(commands, WHOLE_QUERY[..1]);
    }

    #[test]
    fn a_rank_that_says_nothing_is_passed_over() {
        let limits = Limits {
            greeting: SOON,
            ..PATIENT
        };
        let (outcome, commands) = query(limits, |number, command, stream| {
            number < 2 || as_nccl(number, command, stream)
        });
        assert_eq!(outcome, Ok(()));
        assert_eq!(commands.iter().filter(|it| *it == "STATUS").count(), 1);

        assert_eq!(query(PATIENT, |_, _, _| false).0, Err(NoAnswer::Silent));
    }

    #[test]
    fn a_report_without_end_is_cut_off_by_size_and_by_time() {
        let endless: Reply = |number, command, stream| {
            while command == "STATUS" && stream.write_all(b"  ").is_ok() {}
            as_nccl(number, command, stream)
        };
        assert_eq!(query(PATIENT, endless).0, Err(NoAnswer::TooLong));

        let limits = Limits {
            report: SOON,
            report_bytes: usize::MAX,
            ..PATIENT
        };
        assert_eq!(query(limits, endless).0, Err(NoAnswer::TooSlow));
    }
}
