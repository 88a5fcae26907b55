//! The agent's life: greet dom0, then answer its requests until the guest is destroyed.

use std::convert::Infallible;
use std::io;

use xptibench_workloads::Moment;

use crate::channel::{Channel, ChannelError};
use crate::execute::execute;
use crate::facts;
use crate::keep_busy::Busy;
use crate::protocol::{QUIET, Reply, Request, Task, VERSION};
use crate::store::Store;

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("cannot reach xenstore: {0}; run xptibench-agent as root in a Xen guest")]
    Connect(#[from] io::Error),
    #[error(transparent)]
    Channel(#[from] ChannelError),
}

/// Returns only when the channel has failed.
pub fn serve() -> ServeError {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    match runtime.map(|runtime| runtime.block_on(converse())) {
        Ok(Err(error)) => error,
        Err(error) => error.into(),
    }
}

/// The waits here have no deadline: an agent that nobody talks to should idle. dom0 bounds its
/// side of each of them, and destroys the guest.
async fn converse() -> Result<Infallible, ServeError> {
    let mut dom0 = Channel::to_dom0(Store::connect().await?).await?;
    let hello = Reply::Hello {
        version: VERSION,
        facts: facts::gather(),
    };
    dom0.send(&hello).await?;
    let (mut prepared, mut busy) = (None, None);
    loop {
        let reply = match dom0.receive().await? {
            Request::Prepare(task) => {
                prepared = Some(task);
                Reply::Ready(Moment::now())
            }
            Request::Go => match prepared.take() {
                Some(task) => run(task).await,
                None => Reply::Unable("no workload was prepared".into()),
            },
            // These two block, while dom0 waits for the reply and nothing else is to be done.
            Request::KeepBusy(task) => {
                busy = Some(Busy::start(task));
                Reply::Ready(Moment::now())
            }
            Request::Rest => match busy.take().map(Busy::stop) {
                Some(Ok(load)) => Reply::Rested(load),
                Some(Err(error)) => Reply::Unable(error.to_string()),
                None => Reply::Unable("no workload was started".into()),
            },
        };
        dom0.send(&reply).await?;
    }
}

async fn run(task: Task) -> Reply {
    tokio::time::sleep(QUIET).await;
    let outcome = tokio::task::spawn_blocking(move || execute(&task))
        .await
        .unwrap_or_else(|error| Err(io::Error::other(error)));
    tokio::time::sleep(QUIET).await;
    outcome.map_or_else(|error| Reply::Unable(error.to_string()), Reply::Finished)
}
