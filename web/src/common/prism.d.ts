// The core alone, without the grammars of the web that the package's main file brings.
declare module "prismjs/components/prism-core" {
  import Prism from "prismjs";
  export default Prism;
}
declare module "prismjs/components/*";
