// The answers of the HTTP API, as far as the console reads them. For the type check only.

type Table = Record<string, unknown>;
type Stats = Record<`${string}_details`, { rate: number } | undefined>;
interface Page<Row> { items: Row[]; page: number; page_count: number; filtered_count: number; total_count: number }
interface Named { name: string; vhost: string }
interface Session { token: string; name: string; tags: string[] }

interface Depth { messages_ready?: number; messages_unacknowledged?: number; message_stats?: Stats }
interface Declared extends Named {
  type: string; durable: boolean; auto_delete: boolean; arguments: Table; policy?: string | null;
  effective_policy_definition?: Table; message_stats?: Stats; messages_delayed?: number;
}
interface Exchange extends Declared { internal: boolean }
interface Queue extends Declared, Depth {
  exclusive: boolean; consumers?: number; message_bytes?: number; memory?: number; node: string | null;
  shard?: number; group?: number; members?: string[]; online?: string[];
  operator_policy?: string | null; replay?: Replay; consumer_details?: Consumer[];
}
interface Binding {
  vhost: string; source: string; destination: string; destination_type: "queue" | "exchange"; routing_key: string;
  arguments: Table; properties_key: string;
}

interface Connection extends Named {
  user: string; state: string; channels: number; user_provided_name: string | null; connected_at: number;
  client_properties: Table; ssl_protocol: string | null; auth_mechanism: string; timeout: number; frame_max: number;
  node: string; shard: number; recv_oct_details: { rate: number }; send_oct_details: { rate: number };
}
interface Channel extends Named {
  user: string; state: string; confirm: boolean; transactional: boolean; prefetch_count: number;
  consumer_count: number; messages_unacknowledged: number; messages_unconfirmed: number; message_stats: Stats;
  connection_details: { name: string }; consumer_details?: Consumer[];
}
interface Consumer {
  consumer_tag: string; queue: Named; channel_details: { name: string }; ack_required: boolean; exclusive: boolean;
  prefetch_count: number; activity_status: string; arguments: Table;
}

interface Vhost extends Depth { name: string; description: string; tags: string[]; default_queue_type: string }
interface User { name: string; tags: string[]; password_hash: string; hashing_algorithm: string }
interface Permission { user: string; vhost: string; exchange?: string; configure?: string; write: string; read: string }
interface Policy extends Named { pattern: string; "apply-to": string; priority: number; definition: Table }

interface Overview {
  leveret_version: string; node: string; queue_totals: Depth; message_stats: Stats;
  object_totals: Record<"queues" | "exchanges" | "connections" | "channels" | "consumers", number>;
}
interface Shard { shard: number; load: number; sync_ms: number | null }
interface BrokerNode {
  name: string; disk_free_alarm?: boolean; uptime?: number; mem_used?: number; mem_limit?: number; disk_free?: number;
  fd_used?: number; sockets_used?: number; shards?: Shard[];
}
interface Member {
  id: number; address: string; state: "joining" | "running" | "stopping" | "unreachable"; version: string | null;
  leaving: boolean; low_disk: boolean; leads: number; copies: number; lag: number | null;
}
interface Cluster { settled: boolean; nodes: Member[]; groups: { leader: number | null }[] }
interface Moment {
  time: number; rates: Record<string, number>; messages_ready: number; messages_unacknowledged: number;
  mem_used: number; disk_free: number; shards: Shard[];
}
interface Unroutable { vhost: string; exchange: string; routing_key: string; time: number }
interface Attention {
  low_disk: boolean; blocked_publishers: number; slowed_publishers: number; unroutable: Unroutable[];
  growing_queues: (Named & { messages_ready: number; rate: number })[]; replays: (Named & Replay)[];
}

interface Message {
  exchange: string; routing_key: string; redelivered: boolean; payload: string; payload_bytes: number;
  payload_encoding: "string" | "base64"; properties: Table & { headers?: Table };
}
interface Death { queue: string; reason: string; count: number; time: number; exchange: string; "routing-keys"?: string[] }
interface Step {
  exchange: string; type: string; via: "publish" | "binding" | "alternate"; from: string | null; bindings: number;
  delay: number | null; deduplication_header: string | null; matched: Binding[];
  nearest: (Binding & { mismatches: { word?: number; reason: string }[] })[];
  alternate_exchange: { name: string; exists: boolean } | null;
}
interface Explanation { routed: boolean; queues: string[]; steps: Step[]; truncated: boolean }
interface Replay { total: number; examined: number; replayed: number; gone: number; full: number; forbidden: number }
