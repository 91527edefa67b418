"""Checks a trace against Perfetto's own schema and rules, and prints its contents as JSON lines."""

import json
import sys
from collections import defaultdict
from pathlib import Path

import perfetto.protos.perfetto.trace.perfetto_trace_pb2 as schema

Json = bool | int | float | str | list["Json"] | dict[str, "Json"]


def value_of(annotation: schema.DebugAnnotation) -> Json:
    if kind := annotation.WhichOneof("value"):
        scalar: Json = getattr(annotation, kind)
        return scalar
    if annotation.array_values:
        return [value_of(item) for item in annotation.array_values]
    return {entry.name: value_of(entry) for entry in annotation.dict_entries}


def main(path: Path) -> None:
    trace = schema.Trace.FromString(path.read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "a field is not in the schema, or has another type there"
    assert all(packet.trusted_packet_sequence_id for packet in trace.packet)

    tracks: dict[int, schema.TrackDescriptor] = {}
    timelines: dict[int, list[schema.TracePacket]] = defaultdict(list)
    for packet in trace.packet:
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            assert not track.HasField("parent_uuid") or track.parent_uuid in tracks
            tracks[track.uuid] = track
        elif packet.HasField("track_event"):
            assert packet.track_event.track_uuid in tracks, "an event comes before its track"
            timelines[packet.track_event.track_uuid].append(packet)

    for uuid, packets in timelines.items():
        track, group = tracks[uuid], tracks[tracks[uuid].parent_uuid]
        # As Perfetto does: by time, and in the file's order where times are equal.
        timeline = iter(sorted(packets, key=lambda packet: packet.timestamp))
        for packet in timeline:
            event = packet.track_event
            found: dict[str, Json] = {
                "group": group.name or group.process.process_name,
                "track": track.name,
                "at": packet.timestamp,
                "name": event.name,
                "args": {entry.name: value_of(entry) for entry in event.debug_annotations},
            }
            assert track.HasField("counter") == (event.type == event.TYPE_COUNTER)
            if event.type == event.TYPE_COUNTER:
                found["value"] = event.double_counter_value
            elif event.type != event.TYPE_INSTANT:
                end = next(timeline)
                types = (event.type, end.track_event.type)
                assert types == (event.TYPE_SLICE_BEGIN, event.TYPE_SLICE_END), "slices overlap"
                found["length"] = end.timestamp - packet.timestamp
                found["arrows_in"] = list(end.track_event.terminating_flow_ids)
                found["arrows_out"] = list(event.flow_ids)
            print(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
