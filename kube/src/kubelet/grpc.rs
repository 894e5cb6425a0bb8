//! One unary gRPC call on a Unix socket.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context as _, Result, bail, ensure};
use bytes::{BufMut, Bytes};
use gpuvet_model::types::text::one_line;
use http::{HeaderMap, Request};
use prost::Message;
use tokio::net::UnixStream;

/// A flag for compression, and the message's length.
const PREFIX: usize = 5;
/// gRPC's own usual limit.
const LONGEST_ANSWER: usize = 4 << 20;

/// Calls `method`, such as `v1.PodResourcesLister/List`, on a connection of its own.
pub fn call<T: Message + Default>(
    socket: &Path,
    method: &str,
    request: &impl Message,
    deadline: Instant,
) -> Result<T> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_io().enable_time().build()?;
    let exchange = exchange(socket, method, frame(request));
    let answer =
        runtime.block_on(async { tokio::time::timeout_at(deadline.into(), exchange).await });
    unframe(&answer.ok().context("it does not answer in time")??)
}

/// A message as it is in the body of a request or an answer.
pub fn frame(message: &impl Message) -> Bytes {
    let mut body = vec![0];
    body.put_u32(message.encoded_len() as u32);
    body.extend(message.encode_to_vec());
    body.into()
}

/// The one message of a body.
pub fn unframe<T: Message + Default>(body: &[u8]) -> Result<T> {
    let Some(([0, length @ ..], message)) = body.split_first_chunk::<PREFIX>() else {
        bail!("its answer is no gRPC message");
    };
    let is_whole = u32::from_be_bytes(*length) as usize == message.len();
    ensure!(is_whole, "its answer is cut short");
    Ok(T::decode(message)?)
}

async fn exchange(socket: &Path, method: &str, body: Bytes) -> Result<Vec<u8>> {
    let (client, connection) = h2::client::handshake(UnixStream::connect(socket).await?).await?;
    tokio::spawn(connection);

    let request = Request::post(format!("http://localhost/{method}"))
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .body(())?;
    let (response, mut sending) = client.ready().await?.send_request(request, false)?;
    sending.send_data(body, true)?;

    let (head, mut receiving) = response.await?.into_parts();
    let mut answer = Vec::new();
    while let Some(chunk) = receiving.data().await.transpose()? {
        answer.extend_from_slice(&chunk);
        ensure!(answer.len() <= LONGEST_ANSWER, "its answer is too long");
        receiving.flow_control().release_capacity(chunk.len())?;
    }
    // A call that fails at once has its status in the head.
    check_status(&receiving.trailers().await?.unwrap_or(head.headers))?;
    Ok(answer)
}

fn check_status(headers: &HeaderMap) -> Result<()> {
    let text = |name| headers.get(name)?.to_str().ok();
    match text("grpc-status") {
        Some("0") => Ok(()),
        Some(code) => {
            let why = one_line(text("grpc-message").unwrap_or_default());
            bail!("it answers with gRPC status {code}: {why}")
        }
        None => bail!("its answer has no gRPC status"),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;
    use std::time::Duration;

    use super::*;

    #[test]
    fn only_a_whole_message_is_read() {
        let body = frame(&String::from("GPU-1"));
        assert_eq!(unframe::<String>(&body).unwrap(), "GPU-1");
        for length in 0..body.len() {
            assert!(unframe::<String>(&body[..length]).is_err());
        }
    }

    #[test]
    fn a_server_that_hangs_is_given_up() {
        let directory = tempfile::tempdir().unwrap();
        let socket = directory.path().join("socket");
        let _silent = UnixListener::bind(&socket).unwrap();
        let deadline = Instant::now() + Duration::from_millis(20);
        let error = call::<()>(&socket, "v1.Any/Any", &(), deadline).unwrap_err();
        assert_eq!(error.to_string(), "it does not answer in time");
    }
}
