//! A socket that acknowledges at once.
//!
//! Until a session starts, sshd holds each small packet back for the last one's acknowledgement, which Linux in
//! turn delays by 40 ms.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedReadHalf;

pub fn without_delays(socket: TcpStream) -> impl AsyncRead + AsyncWrite + Unpin + Send {
    let _ = socket.set_nodelay(true);
    let (reader, writer) = socket.into_split();
    tokio::io::join(QuickAck(reader), writer)
}

struct QuickAck(OwnedReadHalf);

impl AsyncRead for QuickAck {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.0).poll_read(cx, buffer);
        // The kernel forgets this setting, so it is repeated whenever all has been read.
        #[cfg(target_os = "linux")]
        if outcome.is_pending() {
            let _ = self.0.as_ref().set_quickack(true);
        }
        outcome
    }
}
