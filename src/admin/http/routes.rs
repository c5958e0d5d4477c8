//! Every endpoint, and who may use it.

use std::pin::Pin;

use axum::Router;
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on};

use super::access::Role;
use super::request::SMALL_BODY_BYTES;
use super::{Answer, Port, Request, sessions};
use crate::admin::api::{
    attention, bindings, cluster, connections, definitions, exchanges, explain, health, messages, metrics, overview,
    permissions, policies, queues, users, vhosts,
};
use crate::admin::console;
use crate::admin::error::Error;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

struct Route {
    method: Method,
    path: &'static str,
    role: Role,
    handler: fn(Request) -> Pin<Box<dyn Future<Output = Answer> + Send>>,
    max_body: usize,
}

macro_rules! routes {
    ($($method:ident $path:literal, $role:ident, $handler:path $(, $max_body:expr)?;)*) => {
        &[$(Route {
            method: Method::$method,
            path: $path,
            role: Role::$role,
            handler: |request| Box::pin($handler(request)),
            max_body: [$($max_body,)? SMALL_BODY_BYTES][0],
        }),*]
    };
}

static API: &[Route] = routes! {
    POST "/api/session", Anybody, sessions::begin, 4 * KIB;
    DELETE "/api/session", Management, sessions::end;
    GET "/api/whoami", Management, users::whoami;

    GET "/api/overview", Management, overview::overview;
    GET "/api/cluster-name", Management, overview::cluster_name;
    GET "/api/version", Management, overview::version;
    GET "/api/feature-flags", Management, overview::feature_flags;
    GET "/api/deprecated-features", Management, overview::nothing;
    GET "/api/deprecated-features/used", Management, overview::nothing;
    GET "/api/extensions", Management, overview::nothing;
    GET "/api/nodes", Monitoring, overview::nodes;
    GET "/api/nodes/{node}", Monitoring, overview::node;
    GET "/api/cluster", Monitoring, cluster::show;
    DELETE "/api/cluster/nodes/{id}", Administrator, cluster::remove_node;
    GET "/api/history", Monitoring, attention::history;
    GET "/api/attention", Member, attention::attention;
    GET "/api/unroutable", Member, attention::unroutable;
    GET "/api/unroutable/{vhost}", Member, attention::unroutable;
    GET "/metrics", Monitoring, metrics::metrics;
    GET "/metrics/per-object", Monitoring, metrics::metrics;

    GET "/api/definitions", Administrator, definitions::export;
    POST "/api/definitions", Administrator, definitions::import, 256 * MIB;
    GET "/api/definitions/{vhost}", Administrator, definitions::export;
    POST "/api/definitions/{vhost}", Administrator, definitions::import, 256 * MIB;

    GET "/api/aliveness-test/{vhost}", Member, health::aliveness;
    GET "/api/healthchecks/node", Management, health::alarms;
    GET "/api/healthchecks/node/{node}", Management, health::alarms;
    GET "/api/health/checks/alarms", Management, health::alarms;
    GET "/api/health/checks/local-alarms", Management, health::alarms;
    GET "/api/health/checks/virtual-hosts", Management, health::serving;
    GET "/api/health/checks/node-is-quorum-critical", Management, health::quorum_critical;
    GET "/api/health/checks/metadata-store/initialized", Management, health::serving;
    GET "/api/health/checks/metadata-store/initialized/with-data", Management, health::serving;
    GET "/api/health/checks/port-listener/{port}", Management, health::port_listener;
    GET "/api/health/checks/protocol-listener/{protocols}", Management, health::protocol_listener;
    GET "/api/health/checks/certificate-expiration/{within}/{unit}", Management, health::certificate_expiration;
    GET "/api/health/checks/is-in-service", Anybody, health::serving;
    GET "/api/health/checks/ready-to-serve-clients", Anybody, health::ready;
    GET "/api/health/checks/below-node-connection-limit", Anybody, health::ready;

    GET "/api/vhosts", Onlooker, vhosts::list;
    GET "/api/vhosts/{vhost}", Administrator, vhosts::show;
    PUT "/api/vhosts/{vhost}", Administrator, vhosts::put;
    DELETE "/api/vhosts/{vhost}", Administrator, vhosts::delete;
    GET "/api/vhost-limits", Onlooker, vhosts::limits;
    GET "/api/vhost-limits/{vhost}", Onlooker, vhosts::limits;
    PUT "/api/vhost-limits/{vhost}/{limit}", Administrator, vhosts::put_limit;
    DELETE "/api/vhost-limits/{vhost}/{limit}", Administrator, vhosts::delete_limit;

    GET "/api/users", Administrator, users::list;
    GET "/api/users/without-permissions", Administrator, users::without_permissions;
    POST "/api/users/bulk-delete", Administrator, users::bulk_delete;
    GET "/api/users/{user}", Administrator, users::show;
    PUT "/api/users/{user}", Administrator, users::put;
    DELETE "/api/users/{user}", Administrator, users::delete;
    GET "/api/user-limits", Administrator, overview::nothing;

    GET "/api/permissions", Administrator, permissions::list;
    GET "/api/users/{user}/permissions", Administrator, permissions::list;
    GET "/api/vhosts/{vhost}/permissions", Administrator, permissions::list;
    GET "/api/permissions/{vhost}/{user}", Administrator, permissions::show;
    PUT "/api/permissions/{vhost}/{user}", Administrator, permissions::put;
    DELETE "/api/permissions/{vhost}/{user}", Administrator, permissions::delete;
    GET "/api/topic-permissions", Administrator, permissions::list_topics;
    GET "/api/users/{user}/topic-permissions", Administrator, permissions::list_topics;
    GET "/api/vhosts/{vhost}/topic-permissions", Administrator, permissions::list_topics;
    GET "/api/topic-permissions/{vhost}/{user}", Administrator, permissions::show_topics;
    PUT "/api/topic-permissions/{vhost}/{user}", Administrator, permissions::put_topic;
    DELETE "/api/topic-permissions/{vhost}/{user}", Administrator, permissions::delete_topics;
    GET "/api/topic-permissions/{vhost}/{user}/{exchange}", Administrator, permissions::show_topics;
    DELETE "/api/topic-permissions/{vhost}/{user}/{exchange}", Administrator, permissions::delete_topics;

    GET "/api/policies", Member, policies::list::<false>;
    GET "/api/policies/{vhost}", Member, policies::list::<false>;
    GET "/api/policies/{vhost}/{policy}", Policymaker, policies::show::<false>;
    PUT "/api/policies/{vhost}/{policy}", Policymaker, policies::put::<false>;
    DELETE "/api/policies/{vhost}/{policy}", Policymaker, policies::delete::<false>;
    GET "/api/operator-policies", Member, policies::list::<true>;
    GET "/api/operator-policies/{vhost}", Member, policies::list::<true>;
    GET "/api/operator-policies/{vhost}/{policy}", Administrator, policies::show::<true>;
    PUT "/api/operator-policies/{vhost}/{policy}", Administrator, policies::put::<true>;
    DELETE "/api/operator-policies/{vhost}/{policy}", Administrator, policies::delete::<true>;
    GET "/api/parameters", Policymaker, policies::parameters;
    GET "/api/parameters/{component}", Policymaker, policies::parameters;
    GET "/api/parameters/{component}/{vhost}", Policymaker, policies::parameters;
    GET "/api/global-parameters", Policymaker, overview::nothing;

    GET "/api/exchanges", Member, exchanges::list;
    GET "/api/exchanges/{vhost}", Member, exchanges::list;
    GET "/api/exchanges/{vhost}/{exchange}", Member, exchanges::show;
    PUT "/api/exchanges/{vhost}/{exchange}", Member, exchanges::put;
    DELETE "/api/exchanges/{vhost}/{exchange}", Member, exchanges::delete;
    POST "/api/exchanges/{vhost}/{exchange}/publish", Member, messages::publish, 24 * MIB;
    POST "/api/exchanges/{vhost}/{exchange}/explain", Member, explain::explain, 24 * MIB;

    GET "/api/queues", Member, queues::list;
    GET "/api/queues/detailed", Member, queues::list;
    GET "/api/queues/{vhost}", Member, queues::list;
    GET "/api/queues/{vhost}/{queue}", Member, queues::show;
    PUT "/api/queues/{vhost}/{queue}", Member, queues::put;
    DELETE "/api/queues/{vhost}/{queue}", Member, queues::delete;
    DELETE "/api/queues/{vhost}/{queue}/contents", Member, queues::purge;
    POST "/api/queues/{vhost}/{queue}/get", Member, messages::get;
    GET "/api/queues/{vhost}/{queue}/messages", Member, messages::browse;
    POST "/api/queues/{vhost}/{queue}/replay", Member, messages::replay;

    GET "/api/bindings", Member, bindings::list;
    GET "/api/bindings/{vhost}", Member, bindings::list;
    GET "/api/exchanges/{vhost}/{exchange}/bindings/source", Member, bindings::from_exchange;
    GET "/api/exchanges/{vhost}/{exchange}/bindings/destination", Member, bindings::to_exchange;
    GET "/api/queues/{vhost}/{queue}/bindings", Member, bindings::to_queue;
    GET "/api/bindings/{vhost}/e/{exchange}/{kind}/{destination}", Member, bindings::between;
    POST "/api/bindings/{vhost}/e/{exchange}/{kind}/{destination}", Member, bindings::create;
    GET "/api/bindings/{vhost}/e/{exchange}/{kind}/{destination}/{properties_key}", Member, bindings::show;
    DELETE "/api/bindings/{vhost}/e/{exchange}/{kind}/{destination}/{properties_key}", Member, bindings::delete;

    GET "/api/connections", Management, connections::list;
    GET "/api/vhosts/{vhost}/connections", Member, connections::list;
    GET "/api/connections/username/{user}", Management, connections::list;
    DELETE "/api/connections/username/{user}", Management, connections::close;
    GET "/api/connections/{connection}", Management, connections::show;
    DELETE "/api/connections/{connection}", Management, connections::close;
    GET "/api/channels", Management, connections::channels;
    GET "/api/vhosts/{vhost}/channels", Member, connections::channels;
    GET "/api/connections/{connection}/channels", Management, connections::channels;
    GET "/api/channels/{channel}", Management, connections::show_channel;
    GET "/api/consumers", Management, connections::consumers;
    GET "/api/consumers/{vhost}", Management, connections::consumers;
};

static METRICS: &[Route] = routes! {
    GET "/metrics", Anybody, metrics::metrics;
    GET "/metrics/per-object", Anybody, metrics::metrics;
};

/// The method and the path of each endpoint of the API.
pub fn endpoints() -> impl Iterator<Item = (&'static str, &'static str)> {
    API.iter().map(|route| (route.method.as_str(), route.path))
}

pub fn router(port: Port) -> Router {
    let (pages, routes) = match port {
        Port::Plain | Port::Secure => (console::router(), API),
        Port::Metrics => (Router::new(), METRICS),
    };
    let add = |router: Router, route: &'static Route| {
        let method = MethodFilter::try_from(route.method.clone()).expect("it is a standard method");
        router.route(route.path, on(method, move |request| route.answer(request)))
    };
    routes.iter().fold(pages, add).fallback(async || Error::not_found())
}

impl Route {
    async fn answer(&self, request: axum::extract::Request) -> Response {
        // Only these are challenged: .NET waits for that, and a browser would put up its own login box.
        let anonymous = self.role != Role::Anybody && !request.headers().contains_key(AUTHORIZATION);
        let answer = async { (self.handler)(Request::admit(request, self.role, self.max_body).await?).await };
        let mut response = answer.await.into_response();
        if anonymous && response.status() == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"leveret\""));
        }
        response
    }
}
