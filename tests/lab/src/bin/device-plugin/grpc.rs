//! gRPC's framing, over h2.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use bytes::{BufMut, Bytes};
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::{HeaderMap, HeaderValue, Request, Response};
use prost::Message;
use tokio::net::UnixStream;

const CONTENT_TYPE: &str = "application/grpc";
/// A flag for compression, and the length.
const HEADER: usize = 5;

fn frame(message: &impl Message) -> Bytes {
    let mut bytes = vec![0];
    bytes.put_u32(message.encoded_len() as u32);
    bytes.extend(message.encode_to_vec());
    bytes.into()
}

/// Reads the one message of a request or an answer.
pub async fn receive<M: Message + Default>(mut body: RecvStream) -> Result<M> {
    let mut bytes = Vec::new();
    while let Some(chunk) = body.data().await {
        let chunk = chunk?;
        body.flow_control().release_capacity(chunk.len())?;
        bytes.extend(chunk);
    }
    Ok(M::decode(bytes.get(HEADER..).context("no message")?)?)
}

/// Makes a call whose answer is empty.
pub async fn call(socket: &Path, method: &str, message: &impl Message) -> Result<()> {
    let (client, connection) = h2::client::handshake(UnixStream::connect(socket).await?).await?;
    tokio::spawn(connection);

    let request = Request::post(format!("http://localhost/{method}"))
        .header("content-type", CONTENT_TYPE)
        .body(())?;
    let (response, mut body) = client.ready().await?.send_request(request, false)?;
    body.send_data(frame(message), true)?;
    let (head, answer) = response.await?.into_parts();
    ensure!(!head.headers.contains_key("grpc-status"), "{head:?}");
    receive(answer).await
}

/// The answer to a call, of one message or many.
pub struct Answer(SendStream<Bytes>);

impl Answer {
    pub fn begin(mut responder: SendResponse<Bytes>) -> Result<Self> {
        let head = Response::builder().header("content-type", CONTENT_TYPE);
        Ok(Self(responder.send_response(head.body(())?, false)?))
    }

    pub fn send(&mut self, message: &impl Message) -> Result<()> {
        Ok(self.0.send_data(frame(message), false)?)
    }

    pub fn end_with(mut self, message: &impl Message) -> Result<()> {
        self.send(message)?;
        let mut trailers = HeaderMap::new();
        trailers.insert("grpc-status", HeaderValue::from_static("0"));
        Ok(self.0.send_trailers(trailers)?)
    }
}
