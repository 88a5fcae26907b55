<?xml version="1.0"?>
<!-- Made-up figures, in the shape that the Phoronix Test Suite writes. -->
<PhoronixTestSuite>
  <Generated>
    <Title>example</Title>
    <TestClient>Phoronix Test Suite v10.8.4</TestClient>
  </Generated>
  <System>
    <Identifier>off</Identifier>
    <Hardware>Processor: Example CPU (4 Cores), Memory: 8GB</Hardware>
    <Software>OS: Debian 12</Software>
    <JSON>{"cpu-scaling-governor":"performance"}</JSON>
  </System>
  <System>
    <Identifier>on &amp; more</Identifier>
    <Hardware>Processor: Example CPU (4 Cores), Memory: 8GB</Hardware>
    <Software>OS: Debian 12</Software>
  </System>
  <Result>
    <Identifier>pts/hackbench-1.0.0</Identifier>
    <Title>Hackbench</Title>
    <Arguments>4 process</Arguments>
    <Description>Count: 4</Description>
    <Scale>Seconds</Scale>
    <Proportion>LIB</Proportion>
    <DisplayFormat>BAR_GRAPH</DisplayFormat>
    <Data>
      <Entry><Identifier>off</Identifier><Value>10.00</Value><RawString>8:12.5</RawString></Entry>
      <Entry><Identifier>on &amp; more</Identifier><Value>15.00</Value><RawString>15:15:15</RawString></Entry>
    </Data>
  </Result>
  <Result>
    <Identifier>pts/hackbench-1.0.0</Identifier>
    <Title>Hackbench</Title>
    <Arguments>8 process</Arguments>
    <Description>Count: 8</Description>
    <Scale>Seconds</Scale>
    <Proportion>LIB</Proportion>
    <DisplayFormat>BAR_GRAPH</DisplayFormat>
    <Data>
      <Entry><Identifier>off</Identifier><Value>20.5</Value><RawString></RawString></Entry>
      <Entry><Identifier>on &amp; more</Identifier><Value></Value><RawString/></Entry>
    </Data>
  </Result>
  <Result>
    <Identifier></Identifier>
    <Title>Redis</Title>
    <Description><![CDATA[Test: GET]]></Description>
    <Scale>Requests Per Second</Scale>
    <Proportion>HIB</Proportion>
    <DisplayFormat>BAR_GRAPH</DisplayFormat>
    <Data>
      <Entry><Identifier>off</Identifier><Value>1000</Value></Entry>
      <Entry><Identifier>on &amp; more</Identifier><Value>800</Value></Entry>
    </Data>
  </Result>
  <Result>
    <Title>CPU Temperature Monitor</Title>
    <Scale>Celsius</Scale>
    <Proportion>LIB</Proportion>
    <DisplayFormat>LINE_GRAPH</DisplayFormat>
    <Data>
      <Entry><Identifier>off</Identifier><Value>40,41,45</Value></Entry>
    </Data>
  </Result>
</PhoronixTestSuite>
