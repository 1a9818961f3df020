//! Control planes that tests take turns to have to themselves.
//!
//! Queue mode watches every Node and resumes any record that it finds, so it cannot share one.

use std::sync::{Arc, Mutex};

use k8s_openapi::api::admissionregistration::v1::ValidatingAdmissionPolicyBinding;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::Api;
use kube::api::{DeleteParams, ListParams};
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::ControlPlane;

static TURNS: Semaphore = Semaphore::const_new(4);
/// Each with the namespace of its last lab.
static IDLE: Mutex<Vec<(Arc<ControlPlane>, String)>> = Mutex::new(Vec::new());

/// The sole use of a control plane, until it is dropped.
pub(crate) struct Turn {
    pub plane: Arc<ControlPlane>,
    namespace: String,
    _permit: SemaphorePermit<'static>,
}

impl Turn {
    pub(crate) async fn take(namespace: &str) -> Self {
        let permit = TURNS.acquire().await.expect("the pool is never closed");
        let idle = IDLE.lock().unwrap().pop();
        let plane = match idle {
            Some((plane, used)) => {
                wipe(&plane, &used).await;
                plane
            }
            None => Arc::new(ControlPlane::start().await),
        };
        Self { plane, namespace: namespace.into(), _permit: permit }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.plane.stop_controllers();
        IDLE.lock().unwrap().push((self.plane.clone(), self.namespace.clone()));
    }
}

async fn wipe(plane: &ControlPlane, namespace: &str) {
    let client = plane.admin().await;
    tokio::join!(
        clear(Api::<Node>::all(client.clone())),
        clear(Api::<VolumeAttachment>::all(client.clone())),
        clear(Api::<ValidatingAdmissionPolicyBinding>::all(client.clone())),
        clear(Api::<DaemonSet>::namespaced(client.clone(), namespace)),
        clear(Api::<Deployment>::namespaced(client.clone(), namespace)),
        clear(Api::<ReplicaSet>::namespaced(client.clone(), namespace)),
        clear(Api::<PodDisruptionBudget>::namespaced(client.clone(), namespace)),
        clear(Api::<Pod>::namespaced(client.clone(), namespace)),
    );
}

async fn clear<K: Clone + DeserializeOwned + std::fmt::Debug>(api: Api<K>) {
    let at_once = DeleteParams::background().grace_period(0);
    api.delete_collection(&at_once, &ListParams::default()).await.expect("a wiped control plane");
}
