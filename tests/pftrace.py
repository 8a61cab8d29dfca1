"""Reads a Perfetto trace back with the official protos, by the rules of its viewer."""

from collections import defaultdict
from dataclasses import dataclass, field

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent


@dataclass(eq=False)
class Slice:
    lane: tuple
    name: str
    category: str
    start: int
    args: dict
    parent: "Slice | None"
    end: int = -1
    caused: list = field(default_factory=list)


def read(data):
    """Its slices in the order of time. Every slice must be closed, and every flow must end after it began."""
    first, *packets = Trace.FromString(data).packet
    interned = first.interned_data
    names, categories, keys = (
        {each.iid: each.name for each in table}
        for table in (interned.event_names, interned.event_categories, interned.debug_annotation_names)
    )
    texts = {each.iid: each.str.decode() for each in interned.debug_annotation_string_values}
    lanes, stacks, flows, slices = {0: ()}, defaultdict(list), {}, []
    for track in (packet.track_descriptor for packet in packets if packet.HasField("track_descriptor")):
        lanes[track.uuid] = (*lanes[track.parent_uuid], track.name)
    assert len(set(lanes.values())) == len(lanes), "the viewer merges siblings of one name"
    for packet in sorted((p for p in packets if p.HasField("track_event")), key=lambda p: p.timestamp):
        event = packet.track_event
        stack = stacks[event.track_uuid]
        if event.type == TrackEvent.TYPE_SLICE_END:
            stack.pop().end = packet.timestamp
            continue
        args = {keys[a.name_iid]: texts.get(a.string_value_iid, a.int_value) for a in event.debug_annotations}
        name, category, parent = names[event.name_iid], categories[event.category_iids[0]], stack[-1] if stack else None
        stack.append(Slice(lanes[event.track_uuid][1:], name, category, packet.timestamp, args, parent))
        slices.append(stack[-1])
        flows |= dict.fromkeys(event.flow_ids, stack[-1])
        for flow in event.terminating_flow_ids:
            flows.pop(flow).caused.append(stack[-1])
    assert not flows and not any(stacks.values())
    return slices


def of(slices, category):
    return [each for each in slices if each.category.startswith(category)]


def notes(slices):
    return "\n".join(each.name for each in of(slices, "note"))
