// A picture to draw boxes on. A box is {label, box: [x0, y0, x1, y1]} in the picture's pixels.
import {make} from "./common.js";

export class Board {
  boxes = [];

  constructor(element, {onDraw, onClick}) {
    this.element = element;
    this.image = make("img", {alt: "", onload: () => this.draw()});
    element.append(this.image);
    element.onpointerdown = down => {
      if (!this.image.naturalWidth) return;
      const start = this.point(down);
      const dragged = event => {
        const end = this.point(event);
        return [Math.min, Math.max].flatMap(pick => [0, 1].map(axis => pick(start[axis], end[axis])));
      };
      element.setPointerCapture(down.pointerId);
      element.onpointermove = move => this.draw({label: "", box: dragged(move)});
      element.onpointerup = up => {
        element.onpointermove = element.onpointerup = null;
        const box = dragged(up);
        if (box[2] - box[0] > 1 && box[3] - box[1] > 1) onDraw(box);
        else onClick?.(this.boxes.findIndex(({box: own}) => [0, 1].every(axis => own[axis] <= start[axis] && start[axis] <= own[axis + 2])));
        this.draw();
      };
    };
  }

  // `size` is that of the original, if the picture is a smaller copy.
  show(src, boxes, size = null) {
    Object.assign(this, {boxes, given: size});
    if (src) this.image.src = src;
    else this.image.removeAttribute("src");
    this.draw();
  }

  get size() {
    return this.given ?? [this.image.naturalWidth, this.image.naturalHeight];
  }

  point(event) {
    const frame = this.image.getBoundingClientRect();
    const shares = [(event.clientX - frame.left) / frame.width, (event.clientY - frame.top) / frame.height];
    return shares.map((share, axis) => Math.round(Math.min(Math.max(share, 0), 1) * this.size[axis]));
  }

  draw(...more) {
    const percent = (value, axis) => `${100 * value / this.size[axis]}%`;
    this.element.replaceChildren(this.image, ...[...this.boxes, ...more].map(({label, box: [x0, y0, x1, y1]}) => {
      const frame = make("div", {}, make("span", {}, label));
      Object.assign(frame.style, {left: percent(x0, 0), top: percent(y0, 1), width: percent(x1 - x0, 0), height: percent(y1 - y0, 1)});
      return frame;
    }));
  }
}
