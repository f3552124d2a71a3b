//! The operating system, made fit for a node.

use serde_json::json;

use crate::addon::catalogue::node_local_dns::NodeLocalDns;
use crate::event::Failure;
use crate::held::Wanted;
use crate::layout;
use crate::workflow::run::Site;

pub async fn system(site: Site) -> Result<(), Failure> {
    site.run_role("host", json!({})).await?;
    let has_cache = site.cluster().options::<NodeLocalDns>().is_some();
    if has_cache && !site.here.survey.facts.has(layout::DNS_CACHE_RECORD) {
        let record = [Wanted::public(layout::DNS_CACHE_RECORD, "")];
        site.hold_files("record the DNS cache", &record).await?;
    }
    Ok(())
}
