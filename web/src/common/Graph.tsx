// Draws who waits for whom: a cycle as a ring on the right, and the others to its left.

import { useId } from "preact/hooks";
import { shortened } from "./units";

export interface GraphNode {
  title: string;
  lines: string[];
  isAtFault: boolean;
}

export interface Edge {
  from: GraphNode;
  to: GraphNode;
  inCycle?: boolean;
  /** Only some wait, or one of several would do. */
  isLoose?: boolean;
}

export interface WaitGraph {
  /** In its order. */
  cycle: GraphNode[];
  /** Those that wait before those that they wait for. */
  others: GraphNode[];
  edges: Edge[];
}

type Point = readonly [x: number, y: number];

const [WIDTH, HEIGHT] = [204, 72];
const [STEP_X, STEP_Y] = [WIDTH + 62, HEIGHT + 64];
const LONGEST_ROW = 4;

/** The centres of the nodes. */
function arrange({ cycle, others }: WaitGraph): Map<GraphNode, Point> {
  const at = (column: number, row: number): Point => [column * STEP_X, row * STEP_Y];
  const all = [...others, ...cycle];
  if (cycle.length ? all.length <= 2 : all.length <= LONGEST_ROW) {
    return new Map(all.map((node, index) => [node, at(index, 0)]));
  }
  const [before, across] = [Math.ceil(others.length / 2), Math.ceil(cycle.length / 2)];
  const around = (index: number) =>
    index < across ? at(before + index, 0) : at(before + 2 * across - 1 - index - (cycle.length % 2) / 2, 1);
  return new Map([
    ...others.map((node, index) => [node, at(index >> 1, index & 1)] as const),
    ...cycle.map((node, index) => [node, around(index)] as const),
  ]);
}

function isOn([x, y]: Point, centre: Point): boolean {
  return Math.abs(x - centre[0]) < WIDTH / 2 + 5 && Math.abs(y - centre[1]) < HEIGHT / 2 + 5;
}

/** From one card's edge to the other's, bent as little as keeps it off all cards. */
function route(from: Point, to: Point, cards: Point[], hasReturn: boolean): Point[] {
  const [dx, dy] = [to[0] - from[0], to[1] - from[1]];
  const length = Math.hypot(dx, dy);
  const steps = Array.from({ length: 201 }, (_, step) => step / 200);
  const bent = (bend: number) =>
    steps
      .map((t): Point => {
        const aside = (hasReturn ? 12 : 0) + 4 * bend * t * (1 - t);
        return [from[0] + dx * t + (dy / length) * aside, from[1] + dy * t - (dx / length) * aside];
      })
      .filter((point) => !isOn(point, from) && !isOn(point, to));
  const ways = [0, 40, -40, 76, -76].map(bent);
  return ways.find((way) => !way.some((point) => cards.some((card) => isOn(point, card)))) ?? bent(0);
}

function loop([x, y]: Point): Point[] {
  const angles = Array.from({ length: 25 }, (_, step) => (step / 24) * Math.PI);
  return angles.map((angle) => [x - 26 * Math.cos(angle), y - HEIGHT / 2 - 4 - 30 * Math.sin(angle)]);
}

export function Graph({ graph }: { graph: WaitGraph }) {
  const id = useId();
  const centres = arrange(graph);
  const cards = [...centres.values()];
  const ways = graph.edges.map((edge) => {
    const [from = [0, 0] as const, to = from] = [centres.get(edge.from), centres.get(edge.to)];
    const hasReturn = graph.edges.some((it) => it.from === edge.to && it.to === edge.from);
    return { edge, points: edge.from === edge.to ? loop(from) : route(from, to, cards, hasReturn) };
  });
  const reach = (axis: 0 | 1, half: number) => {
    const ends = cards.flatMap((card) => [card[axis] - half, card[axis] + half]);
    const all = [...ends, ...ways.flatMap((way) => way.points.map((point) => point[axis]))];
    return [Math.min(...all) - 6, Math.max(...all) - Math.min(...all) + 12] as const;
  };
  const [[left, width], [top, height]] = [reach(0, WIDTH / 2), reach(1, HEIGHT / 2)];
  return (
    <svg
      class="graph"
      viewBox={`${left} ${top} ${width} ${height}`}
      style={{ maxWidth: `${width}px` }}
      role="img"
      aria-label="Who waits for whom"
    >
      {["plain", "cycle"].map((kind) => (
        <marker
          key={kind}
          id={id + kind}
          viewBox="0 0 10 10"
          refX="8"
          refY="5"
          markerWidth="11"
          markerHeight="11"
          markerUnits="userSpaceOnUse"
          orient="auto"
        >
          <path class={`head ${kind}`} d="M0 0L10 5L0 10z" />
        </marker>
      ))}
      {ways.map(({ edge, points }, index) => {
        const kind = edge.inCycle ? "cycle" : "plain";
        return (
          <polyline
            key={index}
            class={`edge ${kind}${edge.isLoose ? " loose" : ""}`}
            points={points.map((point) => point.map((it) => it.toFixed(1))).join(" ")}
            marker-end={`url(#${id}${kind})`}
          />
        );
      })}
      {[...centres].map(([node, [x, y]], index) => (
        <g
          key={index}
          class={node.isAtFault ? "node fault" : "node"}
          transform={`translate(${x - WIDTH / 2} ${y - HEIGHT / 2})`}
        >
          <title>{[node.title, ...node.lines].join("\n")}</title>
          <rect width={WIDTH} height={HEIGHT} rx="9" />
          <text class="title" x="12" y="22">
            {shortened(node.title, 26)}
          </text>
          {node.lines.map((line, row) => (
            <text key={row} class={`line-${row}`} x="12" y={42 + 17 * row}>
              {shortened(line, 29)}
            </text>
          ))}
        </g>
      ))}
    </svg>
  );
}
