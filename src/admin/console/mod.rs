//! The web console: static files, compiled in. They hold no data, and reach the broker through the public API alone.

use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY};
use axum::routing::get;

/// Nothing inline, nothing from elsewhere, and no way for a script to turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

struct File {
    path: &'static str,
    media_type: &'static str,
    text: &'static str,
}

macro_rules! files {
    ($($media_type:literal: $($name:literal)*;)*) => {
        &[
            File { path: "/", media_type: "text/html; charset=utf-8", text: include_str!("static/index.html") },
            $($(File {
                path: concat!("/console/", $name),
                media_type: concat!($media_type, "; charset=utf-8"),
                text: include_str!(concat!("static/", $name)),
            },)*)*
        ]
    };
}

static FILES: &[File] = files! {
    "image/svg+xml": "icon.svg";
    "text/css": "base.css" "views.css";
    "text/javascript":
        "main.js" "shell.js"
        "lib/api.js" "lib/chart.js" "lib/dom.js" "lib/format.js" "lib/forms.js" "lib/live.js" "lib/router.js"
        "lib/table.js" "lib/widgets.js"
        "views/bindings.js" "views/body.js" "views/channels.js" "views/connections.js" "views/consumers.js"
        "views/definitions.js" "views/exchanges.js" "views/login.js" "views/map.js" "views/messages.js"
        "views/nodes.js" "views/overview.js" "views/permissions.js" "views/policies.js" "views/publish.js"
        "views/queues.js" "views/replay.js" "views/routing.js" "views/unroutable.js" "views/users.js"
        "views/vhosts.js";
};

pub fn router() -> Router {
    FILES.iter().fold(Router::new(), |router, file| {
        let headers =
            [(CONTENT_TYPE, file.media_type), (CONTENT_SECURITY_POLICY, POLICY), (REFERRER_POLICY, "no-referrer")];
        router.route(file.path, get(async move || (headers, file.text)))
    })
}
