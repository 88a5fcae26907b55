//! Supervises a server workload: starts the servers, awaits them, runs the client and stops them.
//!
//! The output is the client's, and a line on how the CPUs spent their time meanwhile.

mod account;
mod cpu;
pub(super) mod link;
mod postgres;
mod redis;
pub(super) mod stack;
mod web;

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::process::Command;

use clap::{Args, Subcommand, value_parser};

use nix::sys::signal::Signal;

use super::supervise::{Place, Process};
use super::{Meter, run::from_words};
use link::Link;
use stack::Stack;

pub use cpu::LABEL as CPU_LABEL;

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    service: Service,
    #[command(flatten)]
    place: Place,
}

#[derive(Args)]
struct Client {
    /// The client and its arguments, in which {host} and {port} are replaced. Without one, serve
    /// on the address in XPTIBENCH_SERVER until another guest's `builtin client` is done
    #[arg(last = true)]
    client: Vec<String>,
}

#[derive(Args)]
struct Site {
    /// The size of the one page, /page
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = value_parser!(u64).range(1..=1 << 26))]
    bytes: u64,
    #[command(flatten)]
    client: Client,
}

#[derive(Subcommand)]
enum Service {
    /// Redis, saving nothing
    Redis {
        /// Start with this many keys, named as redis-benchmark names them
        #[arg(long, value_name = "N", default_value_t = 0)]
        keys: u64,
        /// The size of their values
        #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u64).range(1..=1 << 20))]
        bytes: u64,
        #[command(flatten)]
        client: Client,
    },
    /// nginx with one static page
    Nginx(Site),
    /// HAProxy in front of that nginx
    Haproxy(Site),
    /// Apache with one static page
    Apache(Site),
    /// PostgreSQL with pgbench's tables, on a Unix socket
    Postgres {
        /// pgbench's scale factor
        #[arg(long, value_name = "N", default_value_t = 1)]
        scale: u64,
        /// The client and its arguments; it finds the server through its environment
        #[arg(last = true, required = true)]
        client: Vec<String>,
    },
}

impl Service {
    fn client(&self) -> &[String] {
        match self {
            Self::Redis { client, .. } => &client.client,
            Self::Nginx(site) | Self::Haproxy(site) | Self::Apache(site) => &site.client.client,
            Self::Postgres { client, .. } => client,
        }
    }

    /// Gives the port to send load to.
    fn start(&self, stack: &mut Stack, host: Ipv4Addr) -> io::Result<u16> {
        match self {
            Self::Redis { keys, bytes, .. } => redis::start(stack, host, *keys, *bytes as usize),
            Self::Nginx(site) => web::nginx(stack, host, site.bytes),
            Self::Haproxy(site) => web::haproxy(stack, host, site.bytes),
            Self::Apache(site) => web::apache(stack, host, site.bytes),
            Self::Postgres { scale, .. } => postgres::start(stack, *scale),
        }
    }
}

pub fn run(options: &Options, meter: &mut Meter) -> io::Result<String> {
    let service = &options.service;
    if service.client().is_empty() {
        return serve_peer(options, meter);
    }
    let host = Ipv4Addr::LOCALHOST;
    let mut stack = Stack::new(options.place.scratch()?)?;
    let port = service.start(&mut stack, host)?;
    let client = match service {
        Service::Postgres { client, .. } => postgres::client(&stack, client)?,
        _ => aimed(service.client(), host, port)?,
    };
    let result = cpu::measure(meter, || {
        Process::start(client, Signal::SIGTERM)?.finish(|_| stack.check(), None)
    });
    stack.judge(result)
}

fn serve_peer(options: &Options, meter: &mut Meter) -> io::Result<String> {
    let host = link::server_address()?;
    // The peer is let in first, so that it hears at once if the servers do not start.
    let mut link = Link::accept(host)?;
    let mut stack = Stack::new(options.place.scratch()?)?;
    let port = options.service.start(&mut stack, host)?;
    let result = cpu::measure(meter, || {
        link.send(port)?;
        link.receive(|| stack.check()).map(|_| String::new())
    });
    let report = stack.judge(result)?;
    link.send(port)?;
    Ok(report)
}

#[derive(Args)]
pub struct ClientOptions {
    /// The client and its arguments, in which {host} and {port} are replaced
    #[arg(last = true, required = true)]
    client: Vec<String>,
}

pub fn client(options: &ClientOptions) -> io::Result<String> {
    let host = link::server_address()?;
    let mut link = Link::connect(host)?;
    let port = link.receive(|| Ok(()))?;
    let client = Process::start(aimed(&options.client, host, port)?, Signal::SIGTERM)?;
    // The server says nothing while it serves, so any news is of its end.
    let output = client.finish(
        |news| if news { Err(link::lost()) } else { Ok(()) },
        Some(link.as_fd()),
    )?;
    link.send(port)?;
    link.receive(|| Ok(()))?;
    Ok(output)
}

fn aimed(words: &[String], host: Ipv4Addr, port: u16) -> io::Result<Command> {
    let fill = |word: &String| {
        word.replace("{host}", &host.to_string())
            .replace("{port}", &port.to_string())
    };
    from_words(&words.iter().map(fill).collect::<Vec<_>>())
}
