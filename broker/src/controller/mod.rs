//! The controller makes every change to the cluster's metadata. A [`Draft`] decides a change
//! against the latest image, the quorum agrees on its records, and the node then serves the result.

mod draft;
mod quorum;
mod refusal;

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use klamm_protocol::{Environment, ResponseError};
use tokio::sync::{Mutex, watch};

use crate::metadata::{Image, Topic};
use crate::settings::Settings;
use crate::tasks::Tasks;
pub(crate) use draft::{ConfigEdit, Draft, NewTopic, check_topic_name};
use quorum::Quorum;
pub(crate) use refusal::{Refusal, refuse};

/// How long a caller waits for a change to be agreed and served.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(60);

/// A handle to the controller. A call returns once this node serves its result.
#[derive(Debug, Clone)]
pub(crate) struct Controller(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    environment: Environment,
    settings: Arc<Settings>,
    quorum: Quorum,
    /// Held from a draft's start until it is agreed, so that drafts don't overtake each other.
    turn: Mutex<()>,
    served: watch::Sender<Arc<Image>>,
}

/// Whether a change is to be made, or only checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intent {
    Apply,
    Validate,
}

impl Intent {
    pub(crate) fn of(validate_only: bool) -> Self {
        if validate_only { Self::Validate } else { Self::Apply }
    }
}

impl Controller {
    /// Opens the metadata log in `directory`, or begins one, and joins its quorum.
    pub(crate) async fn start(
        environment: &Environment,
        settings: &Arc<Settings>,
        tasks: &Tasks,
        directory: &Path,
    ) -> io::Result<Self> {
        Ok(Self(Arc::new(Shared {
            environment: environment.clone(),
            settings: settings.clone(),
            quorum: Quorum::start(environment, tasks, directory, settings.node_id).await?,
            turn: Mutex::new(()),
            served: watch::Sender::default(),
        })))
    }

    /// The metadata that this node serves: its replicas are ready for all that it says.
    pub(crate) fn image(&self) -> Arc<Image> {
        self.0.served.borrow().clone()
    }

    /// Tells of each new [`image`](Self::image).
    pub(crate) fn watch(&self) -> watch::Receiver<Arc<Image>> {
        self.0.served.subscribe()
    }

    /// Tells of each image that the quorum agrees on, for the node to prepare and [`serve`].
    ///
    /// [`serve`]: Self::serve
    pub(crate) fn agreed(&self) -> watch::Receiver<Arc<Image>> {
        self.0.quorum.agreed()
    }

    pub(crate) fn serve(&self, image: Arc<Image>) {
        self.0.served.send_replace(image);
    }

    pub(crate) async fn create_topic(&self, topic: NewTopic) -> Result<Arc<Topic>, Refusal> {
        self.change(Intent::Apply, |draft| draft.create_topic(&topic)).await?
    }

    /// Producer ids that no one else has been given or will be.
    pub(crate) async fn allocate_producer_ids(&self) -> Result<Range<i64>, Refusal> {
        self.change(Intent::Apply, |draft| draft.allocate_producer_ids()).await
    }

    /// Decides each of `items` in turn, and makes those that are not refused as one change.
    pub(crate) async fn change_each<I: Sync, T: Send>(
        &self,
        intent: Intent,
        items: &[I],
        decide: impl Fn(&mut Draft<'_>, &I) -> Result<T, Refusal> + Sync,
    ) -> Vec<Result<T, Refusal>> {
        let decide_all = |draft: &mut Draft<'_>| items.iter().map(|i| decide(draft, i)).collect();
        let refuse_all = |refusal: Refusal| items.iter().map(|_| Err(refusal.clone())).collect();
        self.change(intent, decide_all).await.unwrap_or_else(refuse_all)
    }

    async fn change<T>(
        &self,
        intent: Intent,
        decide: impl Fn(&mut Draft<'_>) -> T,
    ) -> Result<T, Refusal> {
        let change = async {
            let outcome = self.agree(intent, decide).await?;
            let version = self.agreed().borrow().version();
            // `self` holds the sender, so the wait can't fail.
            let _ = self.watch().wait_for(|served| served.version() >= version).await;
            Ok(outcome)
        };
        tokio::time::timeout(CHANGE_TIMEOUT, change).await.unwrap_or_else(|_| {
            let message = "The change was not finished in time. It may still take effect.";
            Err(Refusal::new(ResponseError::RequestTimedOut, message))
        })
    }

    /// Has the quorum agree on what `decide` drafts, without waiting for this node to serve it.
    pub(crate) async fn agree<T>(
        &self,
        intent: Intent,
        decide: impl Fn(&mut Draft<'_>) -> T,
    ) -> Result<T, Refusal> {
        let Shared { environment, settings, quorum, turn, .. } = &*self.0;
        let _turn = turn.lock().await;
        loop {
            let image = quorum.latest().await?;
            let mut draft = Draft::new(&image, settings, &*environment.random);
            let outcome = decide(&mut draft);
            let records = draft.into_records();
            // A draft is stale only if an earlier one, whose caller gave up, was still on its way.
            if intent == Intent::Validate
                || records.is_empty()
                || quorum.propose(image.version(), records).await?
            {
                return Ok(outcome);
            }
        }
    }

    /// Waits until the controller can't go on, and tells why.
    pub(crate) async fn failure(&self) -> io::Error {
        self.0.quorum.failure().await
    }

    /// Leaves the quorum. All that was agreed is already on the disk.
    pub(crate) async fn stop(&self) {
        self.0.quorum.stop().await;
    }
}

#[cfg(test)]
mod tests;
