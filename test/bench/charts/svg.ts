// The charts have no background, and only middle tones, so that they read on light and dark pages alike.
export const WIDTH = 760;
export const INK = '#737d89';

export function colorOf(peer: string): string {
  return { pgfan: '#2f81f7', dblink: '#d9692a' }[peer] ?? '#8c959f';
}

type Attributes = Record<string, string | number>;

export function element(name: string, attributes: Attributes, content = ''): string {
  const pairs = Object.entries(attributes).map(
    ([key, value]) => ` ${key}="${typeof value === 'number' ? Number(value.toFixed(2)) : escape(value)}"`,
  );
  return `<${name}${pairs.join('')}${content ? `>${content}</${name}>` : '/>'}`;
}

export function text(x: number, y: number, words: string, attributes: Attributes = {}): string {
  return element('text', { x, y, ...attributes }, escape(words));
}

export function chart(title: string, subtitle: string, height: number, parts: string[]): string {
  const frame = {
    xmlns: 'http://www.w3.org/2000/svg',
    viewBox: `0 0 ${WIDTH} ${height}`,
    width: WIDTH,
    height,
  };
  const style = { role: 'img', fill: INK, 'font-family': 'Helvetica, Arial, sans-serif', 'font-size': 13 };
  const head = [
    element('title', {}, escape(title)),
    text(8, 22, title, { 'font-size': 16, 'font-weight': 'bold' }),
    text(8, 42, subtitle),
  ];
  return `${element('svg', { ...frame, ...style }, ['', ...head, ...parts, ''].join('\n'))}\n`;
}

function escape(words: string) {
  return words.replace(/[&<>"]/g, (character) => `&#${character.charCodeAt(0)};`);
}
