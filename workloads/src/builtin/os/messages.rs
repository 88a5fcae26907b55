//! Latency and bandwidth tests between processes, through pipes and loopback sockets.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::{TestInput, memory};
use crate::builtin::partner::Partner;

const ANY_PORT: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 0);
const CHUNK_BYTES: usize = 64 << 10;

pub fn tcp_pair() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind(ANY_PORT)?;
    let ours = TcpStream::connect(listener.local_addr()?)?;
    Ok((ours, listener.accept()?.0))
}

pub fn udp_pair() -> io::Result<(UdpSocket, UdpSocket)> {
    let (ours, theirs) = (UdpSocket::bind(ANY_PORT)?, UdpSocket::bind(ANY_PORT)?);
    ours.connect(theirs.local_addr()?)?;
    theirs.connect(ours.local_addr()?)?;
    Ok((ours, theirs))
}

/// Receives one byte, reads all of `working_set`, and sends the byte on.
fn relay(mut from: impl Read, mut to: impl Write, working_set: &[u64]) -> io::Result<()> {
    let mut byte = [0];
    from.read_exact(&mut byte)?;
    memory::sum(working_set);
    to.write_all(&byte)
}

/// The time for a byte to go once round a ring of pipes.
fn ring(input: &TestInput, processes: usize, bytes: usize) -> io::Result<f64> {
    let (mut from, mut to) = io::pipe()?;
    let mut partners = Vec::new();
    for _ in 1..processes {
        let (next, output) = io::pipe()?;
        let input = std::mem::replace(&mut from, next);
        // The child fills its working set after the fork, so that it shares no pages with the
        // parent.
        let mut working_set = None;
        partners.push(Partner::repeating(move || {
            relay(
                &input,
                &output,
                working_set.get_or_insert_with(|| memory::filled(bytes)),
            )
        })?);
    }
    let working_set = memory::filled(bytes);
    to.write_all(&[0])?;
    input.time(|| relay(&from, &to, &working_set))
}

/// The time of one hop: a write, a read, a switch and a pass over the working set.
pub fn context_switch(input: &TestInput) -> io::Result<f64> {
    Ok(ring(input, input.processes, input.bytes)? / input.processes as f64)
}

pub fn pipe(input: &TestInput) -> io::Result<f64> {
    ring(input, 2, 0)
}

fn round_trip<S>(input: &TestInput, (ours, theirs): (S, S)) -> io::Result<f64>
where
    for<'a> &'a S: Read + Write,
{
    let _partner = Partner::repeating(move || relay(&theirs, &theirs, &[]))?;
    (&ours).write_all(&[0])?;
    input.time(|| relay(&ours, &ours, &[]))
}

pub fn unix(input: &TestInput) -> io::Result<f64> {
    round_trip::<UnixStream>(input, UnixStream::pair()?)
}

pub fn tcp(input: &TestInput) -> io::Result<f64> {
    round_trip::<TcpStream>(input, tcp_pair()?)
}

pub fn udp(input: &TestInput) -> io::Result<f64> {
    let (ours, theirs) = udp_pair()?;
    // Without a timeout, a lost datagram would hang the test.
    ours.set_read_timeout(Some(Duration::from_secs(30)))?;
    let _partner = Partner::repeating(move || {
        theirs
            .recv(&mut [0])
            .and_then(|_| theirs.send(&[0]))
            .map(drop)
    })?;
    input.time(|| ours.send(&[0]).and_then(|_| ours.recv(&mut [0])).map(drop))
}

/// Times a connection and the wait for the listener to close it. The wait keeps the client's ports
/// out of TIME_WAIT, and keeps the listener's queue from overflowing.
pub fn tcp_connect(input: &TestInput) -> io::Result<f64> {
    let listener = TcpListener::bind(ANY_PORT)?;
    let address = listener.local_addr()?;
    let _partner = Partner::repeating(move || listener.accept().map(drop))?;
    input.time(|| TcpStream::connect(address)?.read(&mut [0]).map(drop))
}

fn stream(input: &TestInput, (mut from, mut to): (impl Read, impl Write)) -> io::Result<f64> {
    let mut chunk = vec![1; input.bytes_or(CHUNK_BYTES)];
    let sent = chunk.clone();
    let _partner = Partner::repeating(move || to.write_all(&sent))?;
    Ok(chunk.len() as f64 / input.time(|| from.read_exact(&mut chunk))?)
}

pub fn pipe_bandwidth(input: &TestInput) -> io::Result<f64> {
    stream(input, io::pipe()?)
}

pub fn unix_bandwidth(input: &TestInput) -> io::Result<f64> {
    stream(input, UnixStream::pair()?)
}

pub fn tcp_bandwidth(input: &TestInput) -> io::Result<f64> {
    stream(input, tcp_pair()?)
}
