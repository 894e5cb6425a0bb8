//! The installed recipes of `conf/notify/`, against real servers on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::thread;

use gpuvet_lab::{Build, wait_until};
use gpuvet_model::jobs::JobOwner;
use gpuvet_model::live::NcclVerdict;
use gpuvet_model::messages::{Notice, NotifyEvent, Party};
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::severity::Remedy;
use serde_json::{Value, json};
use tempfile::TempDir;

const SECRET: &str = "T0-s3cret";
/// `¿` stands for a byte that is not UTF-8.
const NAME: &str = "a\"b' \\ $(touch ran) `touch ran` <!channel> @all <http://x.example|y> &amp;\r\n\
                    Bcc: eve@example.org\r\n\r\n.\r\n{{ .X }} %s ü ¿";
const ACCOUNT: &str = "<!here>\nX-Evil: 1";

fn name_as_read() -> String {
    NAME.replace('¿', "\u{fffd}")
}

fn notice(node: &str, event: NotifyEvent, text: &str) -> Value {
    json!(Notice {
        event,
        node,
        hostlist: node,
        at: "2025-02-18T09:30:00Z".into(),
        drill: false,
        text,
    })
}

fn hung_job() -> Value {
    let owner = JobOwner {
        user: Some("alice".into()),
        account: Some(ACCOUNT.into()),
        name: Some(NAME.into()),
    };
    let job = JobId(7);
    notice(
        "n1",
        NotifyEvent::HungJob {
            job,
            owner,
            gpu_hours: 0.5,
            nccl: NcclVerdict::Unknown,
            hung_rank: None,
        },
        "job 7 looks hung",
    )
}

fn drain(node: &str) -> Value {
    let event = NotifyEvent::Drain {
        reason: "gpuvet: GPU0 Xid 79".into(),
        cause: Some("Xid 79".into()),
        remedy: Remedy::Reboot,
        findings: Vec::new(),
        noticed: None,
        gpu: None,
    };
    notice(node, event, &format!("drained {node}"))
}

fn drain_of_200() -> Value {
    let mut group = drain("n1");
    group["text"] = json!("Xid 79 is on 200 nodes, n[1-200]");
    group["hostlist"] = json!("n[1-200]");
    group["events"] = (1..=200).map(|it| drain(&format!("n{it}"))).collect();
    group
}

/// A recipe with its config for curl.
struct Recipe {
    name: &'static str,
    directory: TempDir,
}

impl Recipe {
    fn new(name: &'static str, curl_config: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let config = format!("noproxy = \"*\"\n{curl_config}\n");
        fs::write(directory.path().join("curlrc"), config).unwrap();
        Self { name, directory }
    }

    fn run(&self, input: &str) -> Output {
        let recipes = Build::find().prefix.join("share/doc/gpuvet/conf/notify");
        let mut command = Command::new("bash");
        command.arg(recipes.join(self.name)).arg("curlrc");
        if self.name == "mail.sh" {
            command.args(["gpuvet@example.org", "ops@example.org", "ana@example.org"]);
        }
        let parts: Vec<&[u8]> = input.split('¿').map(str::as_bytes).collect();
        let file = self.directory.path().join("input");
        fs::write(&file, parts.join(&0xff)).unwrap();

        command.current_dir(&self.directory);
        let output = command.stdin(fs::File::open(file).unwrap()).output();
        assert!(!self.directory.path().join("ran").exists());
        output.unwrap()
    }

    #[track_caller]
    fn deliver(&self, notification: &Value) {
        let output = self.run(&notification.to_string());
        assert!(output.status.success(), "{output:?}");
    }

    #[track_caller]
    fn assert_fails(&self, input: &str, message: &str) {
        let output = self.run(input);
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(!output.status.success(), "{}: {said}", self.name);
        assert!(said.contains(message) && !said.contains(SECRET), "{said}");
    }
}

/// Each test has a loopback address of its own, so no other can take a port that it has found free.
fn listen(test: u8) -> TcpListener {
    let [_, _, high, low] = std::process::id().to_be_bytes();
    TcpListener::bind(SocketAddr::from(([127, 100 + test, high, low | 1], 0))).unwrap()
}

/// Answers one request to the secret path with `status`, and returns its body.
fn webhook(listener: &TcpListener, status: &str) -> Value {
    let (mut stream, _) = listener.accept().unwrap();
    let mut reader = BufReader::new(&stream);
    let lines = reader.by_ref().lines().map(Result::unwrap);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    assert_eq!(head[0], format!("POST /{SECRET} HTTP/1.1"));
    assert!(head.contains(&"Content-Type: application/json".into()));
    let length = head
        .iter()
        .find_map(|it| it.strip_prefix("Content-Length: "));
    let mut body = vec![0; length.unwrap().parse().unwrap()];
    reader.read_exact(&mut body).unwrap();

    // The recipe is running now.
    let processes = Command::new("ps").args(["-eww", "-o", "args"]).output();
    let processes = String::from_utf8_lossy(&processes.unwrap().stdout).into_owned();
    assert!(processes.contains("--config curlrc") && !processes.contains(SECRET));

    write!(stream, "HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n").unwrap();
    serde_json::from_slice(&body).unwrap()
}

/// Runs `send` while the webhook waits, and returns what that gets.
fn posted(listener: &TcpListener, status: &'static str, send: impl FnOnce()) -> Value {
    let listener = listener.try_clone().unwrap();
    let webhook = thread::spawn(move || webhook(&listener, status));
    send();
    webhook.join().unwrap()
}

/// One of the servers that `make test-commands` has unpacked.
struct Server {
    process: Child,
    files: TempDir,
    address: SocketAddr,
}

impl Server {
    /// `ADDRESS` in the command stands for a free one, and `FILES` for the server's directory.
    fn start(test: u8, config: &str, command: &str) -> Self {
        let root = PathBuf::from(std::env::var_os("GPUVET_RECEIVERS").unwrap());
        let files = tempfile::tempdir_in(root.join("tmp")).unwrap();
        fs::write(files.path().join("config"), config).unwrap();
        let address = listen(test).local_addr().unwrap();
        let inside = files.path().strip_prefix(&root).unwrap();
        let command = command.replace("ADDRESS", &address.to_string());
        let command = command.replace("FILES", &format!("/{}", inside.display()));

        let mut chroot = Command::new("/usr/sbin/chroot");
        chroot.arg(&root).args(command.split_whitespace());
        let server = Self {
            process: chroot.stderr(Stdio::null()).spawn().unwrap(),
            files,
            address,
        };
        wait_until("the server", || TcpStream::connect(address).is_ok());
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn slack_gets_one_message_in_which_a_jobs_name_is_text() {
    let listener = listen(0);
    let url = format!(
        "url = \"http://{}/{SECRET}\"",
        listener.local_addr().unwrap()
    );
    let slack = Recipe::new("slack.sh", &url);

    let message = posted(&listener, "200 OK", || slack.deliver(&hung_job()));
    assert_eq!(message["mrkdwn"], false);
    let text = message["text"].as_str().unwrap();
    assert!(
        !text.contains(['<', '>']) && !text.contains("@all"),
        "{text}"
    );
    let shown = text.replace("&lt;", "<").replace("&gt;", ">");
    let shown = shown.replace("&amp;", "&").replace('\u{200b}', "");
    let (name, account) = (json!(name_as_read()), json!(ACCOUNT));
    assert_eq!(
        shown,
        format!("job 7 looks hung\njob 7 {name}, user alice, account {account}")
    );

    let message = posted(&listener, "200 OK", || slack.deliver(&drain_of_200()));
    assert_eq!(message["text"], "Xid 79 is on 200 nodes, n[1-200]");

    // Slack answers a webhook that does not exist with a redirect.
    for status in ["302 Found", "429 Too Many Requests", "500 Oops"] {
        let input = drain("n1").to_string();
        posted(&listener, status, || {
            slack.assert_fails(&input, &status[..3])
        });
    }
}

/// Removes the one mail that the server has, and returns its header lines and its decoded body.
fn take_mail(server: &Server) -> (Vec<String>, String) {
    let mut mails = fs::read_dir(server.files.path().join("mail/new")).unwrap();
    let file = mails.next().unwrap().unwrap().path();
    assert!(mails.next().is_none());
    let mail = fs::read_to_string(&file).unwrap().replace('\r', "");
    let (head, body) = mail.split_once("\n\n").unwrap();

    fs::write(&file, body).unwrap();
    let decoded = Command::new("base64").arg("--decode").arg(&file).output();
    fs::remove_file(file).unwrap();
    let body = String::from_utf8(decoded.unwrap().stdout).unwrap();
    (head.lines().map(String::from).collect(), body)
}

#[test]
fn a_mail_has_a_jobs_name_as_text_in_its_body() {
    let command = "python3 -B -m aiosmtpd --nosetuid --size 20000 --listen ADDRESS \
                   --class aiosmtpd.handlers.Mailbox FILES/mail";
    let server = Server::start(1, "", command);
    let mail = Recipe::new("mail.sh", &format!("url = \"smtp://{}\"", server.address));

    // A site check's words reach `text`.
    let mut job = hung_job();
    job["text"] = json!("hung\r\nBcc: eve@example.org =?utf-8?q?=0A?=");
    mail.deliver(&job);
    let (head, body) = take_mail(&server);
    let has = |line: &str| head.iter().any(|it| it == line);
    assert!(
        has("X-RcptTo: ops@example.org, ana@example.org"),
        "{head:?}"
    );
    assert!(
        has("Subject: [gpuvet] hung??Bcc: eve@example.org = ?utf-8?q?=0A?="),
        "{head:?}"
    );
    assert!(
        !head
            .iter()
            .any(|it| it.starts_with("Bcc") || it.contains("Evil"))
    );
    let (name, account) = (json!(name_as_read()), json!(ACCOUNT));
    let last_line = format!("\r\n  job 7 {name}, user alice, account {account}\r\n");
    assert!(body.ends_with(&last_line), "{body}");

    mail.deliver(&drain_of_200());
    let (head, body) = take_mail(&server);
    assert!(head.contains(&"Subject: [gpuvet] Xid 79 is on 200 nodes, n[1-200]".into()));
    assert_eq!(body.matches("\r\ndrained n").count(), 200);

    job["text"] = json!("too large for this server".repeat(1000));
    mail.assert_fails(&job.to_string(), "curl exited with");
}

#[test]
fn alertmanager_has_an_alert_for_each_drain_until_its_return() {
    let config = "route: {receiver: nobody}\nreceivers: [{name: nobody}]";
    let command = "prometheus-alertmanager --config.file=FILES/config --storage.path=FILES \
                   --web.listen-address=ADDRESS --cluster.listen-address=";
    let server = Server::start(2, config, command);
    let url = format!("http://{}/api/v2/alerts", server.address);
    let recipe = Recipe::new("alertmanager.sh", &format!("url = \"{url}\""));
    let firing = || -> Vec<Value> {
        let mut curl = Command::new("curl");
        let answer = curl.args(["--silent", "--noproxy", "*", &url]).output();
        serde_json::from_slice(&answer.unwrap().stdout).unwrap()
    };

    recipe.deliver(&hung_job());
    let [alert] = &firing()[..] else {
        panic!("{:?}", firing());
    };
    let labels = json!({
        "alertname": "GpuvetEvent", "event": "hung_job", "node": "n1", "job_id": "7", "user": "alice"
    });
    assert_eq!(alert["labels"], labels);
    assert_eq!(alert["annotations"]["job_name"], name_as_read());
    assert_eq!(alert["annotations"]["account"], ACCOUNT);

    recipe.deliver(&drain_of_200());
    assert_eq!(firing().len(), 201);
    let (by, cause) = (Party::Admin, None);
    recipe.deliver(&notice("n5", NotifyEvent::Return { by, cause }, "resumed"));
    let alerts = firing();
    assert_eq!(alerts.len(), 200);
    assert!(alerts.iter().all(|alert| alert["labels"]["node"] != "n5"));

    let wrong_path = Recipe::new("alertmanager.sh", &format!("url = \"{url}/{SECRET}\""));
    wrong_path.assert_fails(&hung_job().to_string(), "HTTP 404");
}

#[test]
fn each_recipe_fails_without_showing_its_secret() {
    let closed = listen(3).local_addr().unwrap();
    let event = hung_job().to_string();
    for (name, scheme) in [
        ("slack.sh", "http"),
        ("mail.sh", "smtp"),
        ("alertmanager.sh", "http"),
    ] {
        let url = format!("{scheme}://gpuvet:{SECRET}@{closed}/{SECRET}");
        let recipe = Recipe::new(name, &format!("url = \"{url}\""));
        recipe.assert_fails(&event, "curl exited with 7");
        for input in ["", "not JSON"] {
            recipe.assert_fails(input, "the input is no notification");
        }
        // curl would quote this line as an option that it does not know.
        Recipe::new(name, &url).assert_fails(&event, "curl exited with");

        fs::remove_file(recipe.directory.path().join("curlrc")).unwrap();
        recipe.assert_fails(&event, "cannot read the file");
    }
}
