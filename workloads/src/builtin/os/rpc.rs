//! Latency tests that call ONC RPC's null procedure (RFC 5531) on loopback, with no portmapper.
//!
//! Each side waits in `poll` before it reads, as RPC libraries do. The `poll` and the headers are
//! all that these tests add to a plain round trip.

use std::io::{self, Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::Duration;

use super::TestInput;
use super::messages::{tcp_pair, udp_pair};
use crate::builtin::partner::Partner;
use crate::builtin::readable_within;

/// The words of a call after its transaction ID: RPC version 2, procedure 0 of version 1 of a
/// program in the range for local use, no credentials and no verifier.
const CALL: [u32; 9] = [0, 2, 0x2000_0000, 1, 0, 0, 0, 0, 0];
/// The words of a successful reply after its transaction ID. It has no verifier.
const REPLY: [u32; 5] = [1, 0, 0, 0, 0];
/// The flag in the length word of a record on a stream that marks the record's last fragment.
const LAST_FRAGMENT: u32 = 1 << 31;
const TIMEOUT: Duration = Duration::from_secs(30);

enum Transport {
    Datagrams(UdpSocket),
    Stream(TcpStream),
}

struct RpcEndpoint {
    transport: Transport,
    bytes: Vec<u8>,
}

impl RpcEndpoint {
    fn new(transport: Transport) -> Self {
        Self {
            transport,
            bytes: Vec::new(),
        }
    }

    fn encode(&mut self, id: u32, body: &[u32]) {
        let mark = matches!(self.transport, Transport::Stream(_))
            .then_some(LAST_FRAGMENT | (4 + size_of_val(body)) as u32);
        let words = mark.into_iter().chain([id]).chain(body.iter().copied());
        self.bytes.clear();
        self.bytes.extend(words.flat_map(u32::to_be_bytes));
    }

    fn send(&mut self, id: u32, body: &[u32]) -> io::Result<()> {
        self.encode(id, body);
        match &mut self.transport {
            Transport::Datagrams(socket) => socket.send(&self.bytes).map(drop),
            Transport::Stream(stream) => stream.write_all(&self.bytes),
        }
    }

    fn expect(&mut self, id: u32, body: &[u32]) -> io::Result<()> {
        self.encode(id, body);
        let mut room = [0; 64];
        let message = &mut room[..self.bytes.len()];
        match &mut self.transport {
            Transport::Datagrams(socket) => {
                wait_to_read(socket)?;
                socket.recv(message)?;
            }
            Transport::Stream(stream) => {
                wait_to_read(stream)?;
                stream.read_exact(message)?;
            }
        }
        if *message == self.bytes {
            Ok(())
        } else {
            Err(io::Error::other("an RPC message came out of turn"))
        }
    }
}

fn wait_to_read(socket: &impl AsRawFd) -> io::Result<()> {
    let came = readable_within(socket, TIMEOUT)?;
    came.then_some(()).ok_or(io::ErrorKind::TimedOut.into())
}

fn calls(input: &TestInput, ends: [Transport; 2]) -> io::Result<f64> {
    let [mut client, mut server] = ends.map(RpcEndpoint::new);
    let mut id = 0_u32;
    let _partner = Partner::repeating(move || {
        id = id.wrapping_add(1);
        server.expect(id, &CALL)?;
        server.send(id, &REPLY)
    })?;
    input.time(|| {
        id = id.wrapping_add(1);
        client.send(id, &CALL)?;
        client.expect(id, &REPLY)
    })
}

pub fn udp(input: &TestInput) -> io::Result<f64> {
    calls(input, <[_; 2]>::from(udp_pair()?).map(Transport::Datagrams))
}

pub fn tcp(input: &TestInput) -> io::Result<f64> {
    calls(input, <[_; 2]>::from(tcp_pair()?).map(Transport::Stream))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_on_a_stream_is_one_record_and_only_the_matching_reply_is_accepted() {
        let (ours, mut theirs) = tcp_pair().unwrap();
        let mut client = RpcEndpoint::new(Transport::Stream(ours));
        client.send(7, &CALL).unwrap();
        let mut call = [0; 44];
        theirs.read_exact(&mut call).unwrap();
        assert_eq!(call[..16], *b"\x80\0\0\x28\0\0\0\x07\0\0\0\0\0\0\0\x02");

        let mut server = RpcEndpoint::new(Transport::Stream(theirs));
        for (id, taken) in [(7, true), (8, false)] {
            server.send(id, &REPLY).unwrap();
            assert_eq!(client.expect(7, &REPLY).is_ok(), taken);
        }
    }
}
